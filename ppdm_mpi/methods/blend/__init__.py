"""The default method: the committee and the trees, weighed on held-out rows."""
