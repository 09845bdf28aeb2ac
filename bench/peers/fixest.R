# FILE FORMULA VCOV: data.table and fixest, on every core.
given <- commandArgs(trailingOnly = TRUE)
data.table::setDTthreads(0)
fixest::setFixest_nthreads(0)
errors <- if (grepl("~", given[3])) formula(given[3]) else given[3]
model <- fixest::feols(formula(given[2]), data.table::fread(given[1]), vcov = errors)
print(summary(model))
cat(sprintf("slope=%.15g\n", coef(model)[["x1"]]))
