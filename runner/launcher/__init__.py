"""Owns processes: spawn, fork, capture, time out, kill, reap. It uses the standard library alone."""
