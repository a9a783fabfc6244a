"""Data that can be read but is probably wrong: its plain readings, what stops a run, and warnings."""
