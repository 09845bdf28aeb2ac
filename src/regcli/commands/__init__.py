"""Each command as one job, from its request to its results. Nothing here prints."""
