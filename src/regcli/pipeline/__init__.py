"""fit, predict, check and describe: each chooses its passes."""
