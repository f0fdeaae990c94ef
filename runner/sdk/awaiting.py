"""Lets a task's methods be `async def`. All runs share one event loop, so that clients and pools outlive a run."""

from __future__ import annotations

from types import AsyncGeneratorType, GeneratorType

TYPE_CHECKING = False
if TYPE_CHECKING:
    from asyncio import AbstractEventLoop
    from typing import Any

_loop: AbstractEventLoop | None = None


def event_loop() -> AbstractEventLoop:
    global _loop
    if _loop is None:
        import asyncio
        import atexit

        _loop = asyncio.new_event_loop()
        asyncio.set_event_loop(_loop)
        atexit.register(_loop.close)
    return _loop


def awaited(result: Any) -> Any:
    """A call's result, awaited if it is awaitable."""
    if isinstance(result, (GeneratorType, AsyncGeneratorType)):
        raise TypeError(f"{result.__qualname__}() has a `yield`, so none of it ran; use `return`")
    if not hasattr(result, "__await__"):
        return result
    import asyncio

    future = asyncio.ensure_future(result, loop=event_loop())
    try:
        return event_loop().run_until_complete(future)
    except SystemExit as request:
        if future.done():
            future.exception()  # Otherwise asyncio logs it as never retrieved.
            raise
        future.cancel()  # It came from elsewhere in the loop, such as a handler given to add_signal_handler.
        raise InterruptedError("sys.exit() was called from outside the run, before the run was done") from request
