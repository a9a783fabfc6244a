"""scikit-learn estimators over the protocols."""
