"""The arithmetic of differential privacy: accounting, exact noise, bounded sums, and the private model."""
