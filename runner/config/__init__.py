"""Settings, and what reading any of a user's files takes: text, values and permissions."""
