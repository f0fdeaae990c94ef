"""The data that crosses package borders. No I/O. Times are UTC milliseconds, and durations milliseconds."""
