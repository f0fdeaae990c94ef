"""Pauses, tokens and the audit log."""
