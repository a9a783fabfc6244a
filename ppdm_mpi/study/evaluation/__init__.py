"""Measuring a model on labelled rows that stay at their sites: in all, by site and by subgroup."""
