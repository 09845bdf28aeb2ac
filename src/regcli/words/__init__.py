"""Numbers and sentences for people: notes, verdicts and the plain reading of a fit."""
