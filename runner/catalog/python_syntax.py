"""Parses a user's Python, within a limit of size."""

import ast
import warnings

MAX_PARSED_BYTES = 512 * 1024  # A syntax tree takes some hundred times the memory of its text.


def parse_python(source: str | bytes) -> ast.Module | None:
    if len(source) > MAX_PARSED_BYTES:
        return None
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(source)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None
