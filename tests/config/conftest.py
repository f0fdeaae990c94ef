from tests.catalog.conftest import folder  # noqa: F401
