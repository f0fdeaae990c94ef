import importlib
import re
from pathlib import Path

import runner
from runner.model.patterns import lazy_pattern


def test_a_lazy_pattern_matches_as_a_compiled_one_does():
    pattern = lazy_pattern("a(b)", re.IGNORECASE)
    assert pattern.search("xAB")[1] == "B"
    assert pattern.sub("-", "ab ab") == "- -"


def test_every_lazy_pattern_compiles():
    """A mistake in one would otherwise show only when it is first used."""
    package, kind, found = Path(runner.__path__[0]), type(lazy_pattern("")), []
    for path in package.rglob("*.py"):
        if "import lazy_pattern" in path.read_text():
            module = importlib.import_module(".".join(path.relative_to(package.parent).with_suffix("").parts))
            for value in vars(module).values():
                found += [each for each in (value if type(value) is list else [value]) if type(each) is kind]
    assert len(found) > 50
    assert all(pattern.groups >= 0 for pattern in found)
