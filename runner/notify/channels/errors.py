"""The errors by which a channel says what should happen to a message that was not sent."""

TRIES_BEFORE_FALLBACK = 2  # Applies when the server's answer does not show that the content is at fault.


class SendError(Exception):
    """The message is tried again later, as it is after any other exception."""


class PermanentError(SendError):
    """The message is dropped: trying again would not help, or would reach someone twice."""


class ContentRefused(SendError):
    """The server may take other messages, but this one is too large or was filtered. Its fallbacks are tried."""

    def __init__(self, cause: str, is_certain: bool) -> None:
        super().__init__(cause)
        self.is_certain = is_certain


def may_be_about_content(status: int) -> bool:
    """The other HTTP errors are about the URL, the rate of requests or the server's health."""
    return 400 <= status <= 500 and status not in (401, 404, 405, 408, 410, 429)
