"""The committee: modules, mutual validation and the combiners."""
