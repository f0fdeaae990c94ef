"""The tables, and how older state is brought up to date."""
