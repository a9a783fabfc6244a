"""Agreeing on columns, categories and classes, so that all sites encode their rows alike."""
