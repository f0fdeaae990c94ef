"""Reads users' files, and writes their paths as users know them."""

import errno
import os
import stat

from runner.config.paths import working_folder
from runner.model.errors import UserError
from runner.model.file_signature import Signature, signature
from runner.model.task import Problem
from runner.model.text import printable

# Errors caused by the machine's present state, and not by the file.
TRANSIENT_ERRORS = frozenset({errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.EIO, errno.ESTALE})
NOT_UTF8 = "is not UTF-8 text; save the file as UTF-8"


class UnusableFile(UserError):
    """A file cannot be used at all."""

    def __init__(self, path: str, line: int | None, message: str) -> None:
        self.problem = problem(path, line, message)
        super().__init__(str(self.problem))


def problem(path: str, line: int | None, message: str) -> Problem:
    return Problem(shown(path), line, printable(message))


def inside(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def shown(path: str) -> str:
    """The path as the user would type it."""
    here = working_folder()
    return printable(path if here == "/" else path.removeprefix(here + "/"))


def status_of(path: str) -> os.stat_result | None:
    """None if the file is missing or out of reach."""
    try:
        return os.stat(path)
    except OSError as error:
        if error.errno in TRANSIENT_ERRORS:
            raise
        return None


def current_signature(path: str) -> Signature:
    """Unlike `signature_of`, it raises a transient error, so that the file does not seem deleted."""
    return signature(status_of(path))


def read_start(path: str, limit: int) -> tuple[bytes, os.stat_result]:
    """At most `limit` bytes of a regular file, and its status at that moment."""
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)  # A FIFO must not block us.
        try:
            status = os.fstat(descriptor)
            if not stat.S_ISREG(status.st_mode):
                raise UnusableFile(path, None, "is not a regular file; put a file in its place")
            return os.read(descriptor, min(limit, status.st_size + 1)), status
        finally:
            os.close(descriptor)
    except OSError as error:
        if error.errno in TRANSIENT_ERRORS:
            raise
        fix = "create it, or correct the path" if error.errno == errno.ENOENT else "check its owner and mode"
        raise UnusableFile(path, None, f"cannot be read ({error.strerror}); {fix}") from None


def read_text(path: str, megabytes: int) -> str:
    """A whole text file, with Unix line ends. Bytes that are not UTF-8 become U+FFFD, which is fine in a comment."""
    data, status = read_start(path, megabytes << 20)
    if status.st_size > megabytes << 20:
        raise UnusableFile(path, None, f"is larger than the limit of {megabytes} MB; split it")
    if b"\0" in data:
        raise UnusableFile(path, None, "is binary or UTF-16; save it as UTF-8 text")
    return unix_lines(data.decode("utf-8-sig", "replace"))


def unix_lines(text: str) -> str:
    """A lone CR ends a line only if the text has no LF. Otherwise it is data, as in a crontab's `tr -d '^M'`."""
    return text.replace("\r\n", "\n") if "\n" in text else text.replace("\r", "\n")
