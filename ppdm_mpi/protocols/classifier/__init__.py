"""Kept for programs that import `Settings` from here. The protocols are in `protocols.supervised`."""
