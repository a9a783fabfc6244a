"""Whole jobs, from files to files: each joins readers, protocols and storage."""
