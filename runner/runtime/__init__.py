"""The processes that run an engine: `watch`, `tick` and `run`, with their log and shutdown."""
