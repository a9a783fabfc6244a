"""The ways to train, one for each value of `--method`. None imports another."""
