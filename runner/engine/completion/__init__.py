"""Records how runs ended, and what follows: retries, dependent tasks and listeners."""
