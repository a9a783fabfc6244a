"""Turning dates, and categories of many levels, into a few columns that every method can use."""
