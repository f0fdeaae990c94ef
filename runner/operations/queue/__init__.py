"""Reading, searching, retrying and cancelling jobs."""
