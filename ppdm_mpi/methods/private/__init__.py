"""The model that `--epsilon` trains, from noisy sums alone."""
