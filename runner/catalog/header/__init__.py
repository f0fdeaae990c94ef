"""Reads a header into tags. `tags` is the table of all tags."""
