"""The limits on detail, and differential privacy: noise, bounded sums and noisy statistics."""
