"""Imports made ahead of a run. `learner` watches one run and reports a plan, which `replay` follows for later runs."""
