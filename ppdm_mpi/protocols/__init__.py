"""What one site does. A docstring here gives the equation and says what it reveals to whom."""
