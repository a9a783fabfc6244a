"""The kernel methods: the committee of the sites' own networks, and pooled ridge."""
