# FILE FORMULA: base R.
given <- commandArgs(trailingOnly = TRUE)
model <- lm(formula(given[2]), data = read.csv(given[1]))
print(summary(model))
cat(sprintf("slope=%.15g\n", coef(model)[["x1"]]))
