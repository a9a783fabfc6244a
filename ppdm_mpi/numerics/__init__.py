"""Array functions that several features share. Nothing here sends a message or opens a file."""
