"""Records how runs ended, and what follows: retries and listeners."""
