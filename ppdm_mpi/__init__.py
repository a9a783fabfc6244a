"""Kernel classifiers and density models, trained across sites that may not pool their data."""

__version__ = "0.1.0"
