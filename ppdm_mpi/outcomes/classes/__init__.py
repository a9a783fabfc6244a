"""`--task classify`: the label is one of several classes."""
