"""Boosted trees that are grown from masked sums."""
