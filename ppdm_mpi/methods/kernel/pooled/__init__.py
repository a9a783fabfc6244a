"""Pooled ridge: one network from the sites' summed statistics."""
