"""Regularization networks as array functions: kernels, bases and their solvers."""
