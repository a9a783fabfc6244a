"""How sums, gathers and broadcasts travel. Only `federation.session` calls these."""
