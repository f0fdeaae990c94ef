"""One run: its start, output, report file and outcome."""
