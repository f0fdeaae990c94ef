"""One module for each way of sending."""
