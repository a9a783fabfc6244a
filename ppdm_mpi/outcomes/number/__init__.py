"""`--task regress`: the label is a number."""
