"""What a model predicts, one kind for each value of `--task`, and the figures that measure it."""
