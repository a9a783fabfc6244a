"""What every method shares: the agreement, the checks, the folds, the training driver and the model."""
