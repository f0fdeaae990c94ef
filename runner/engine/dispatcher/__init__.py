"""Decides which ready jobs start, and claims them."""
