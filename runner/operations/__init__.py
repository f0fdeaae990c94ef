"""What users do with a runner. The commands, the dashboard and the Python calls are thin layers over these."""
