"""`--diagnose`: tests of the assumptions, influential rows, and a verdict on each."""
