"""Mergeable sums. Workers measure blocks; the parts are added up in row order."""
