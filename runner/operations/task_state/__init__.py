"""How tasks and pipelines stand, and what they wait for."""
