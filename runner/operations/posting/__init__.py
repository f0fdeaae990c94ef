"""Checking and storing posts, and the ways in which they reach the store."""
