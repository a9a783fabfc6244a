"""Training a classifier, from one site's point of view. `training.train_kernel_model` runs the steps."""
