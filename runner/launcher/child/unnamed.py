"""Files that exist only as a descriptor."""

import os


def unnamed_file(data: bytes) -> int:
    if hasattr(os, "memfd_create"):  # Not on macOS, nor in builds for old C libraries, such as conda's.
        fd = os.memfd_create("scriptrunner")
    else:
        path = f"/tmp/scriptrunner-{os.urandom(8).hex()}"
        fd = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
        os.unlink(path)
        os.fchmod(fd, 0o644)  # Another user opens it anew, through /dev/fd.
    try:
        with open(fd, "wb", closefd=False) as file:
            file.write(data)
        os.lseek(fd, 0, os.SEEK_SET)
    except OSError:
        os.close(fd)
        raise
    return fd
