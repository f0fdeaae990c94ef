"""Jobs: storing them, finding those that may start, and their names, keys, rates and pipelines."""
