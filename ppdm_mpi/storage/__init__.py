"""Versioned HDF5 files: models, dictionaries and checkpoints."""
