"""Condition monitoring with a shared dictionary: its atoms, protocol, alarms and stored form."""
