"""The loop: take in what ended, plan what is due, claim what may start, launch it."""
