"""Who is asking, their tokens, and the audit log."""
