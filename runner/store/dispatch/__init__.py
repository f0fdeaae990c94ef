"""What a claim reads and takes besides its jobs."""
