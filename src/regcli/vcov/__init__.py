"""The covariance of the coefficients: classical, robust, HAC and clustered."""
