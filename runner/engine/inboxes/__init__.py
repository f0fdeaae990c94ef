"""`@onFile`: posts a job for each file that arrives. A task's inbox is all that its patterns match."""
