"""Warnings about data that can be read but is probably wrong. A site tells only its own user."""
