"""Settings, and the basics of reading users' files: text, values and permissions."""
