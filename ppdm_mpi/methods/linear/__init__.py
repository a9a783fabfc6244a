"""`--method linear`: logistic, linear, Poisson and Cox regression by Newton steps on sums."""
