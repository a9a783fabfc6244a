"""Choosing the kernel, its landmarks and its penalty from masked sums."""
