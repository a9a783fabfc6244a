"""`--task survival`: the label says whether an event happened, and another column when follow-up ended."""
