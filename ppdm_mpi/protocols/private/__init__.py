"""Training and statistics under differential privacy. Every look at the rows is a noisy sum."""
