"""`--method linear`: logistic, multinomial and linear regression by Newton steps on summed statistics."""
