"""Past runs and their output, with secrets masked."""
