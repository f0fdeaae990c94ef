from tests.sdk.conftest import folder, write  # noqa: F401
