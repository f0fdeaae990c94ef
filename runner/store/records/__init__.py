"""Runs and their output: writing them, and searching them."""
