"""`--method linear`: logistic, multinomial and linear regression by Newton steps on sums."""
