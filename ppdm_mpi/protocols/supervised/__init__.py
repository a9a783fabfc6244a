"""Training a classifier, from one site's point of view. `training.train_classifier` runs the steps."""
