"""Pure array functions. Nothing here sends a message or opens a file."""
