"""What a native library may do as it is loaded. Python cannot watch that, so it is judged by the names in the file."""

from __future__ import annotations

import sys

# C functions that a generator or an id could be seeded from.
_SEEDING = (b"getrandom", b"getentropy", b"srand", b"srandom", b"srand48", b"getpid", b"uuid_generate", b"gettimeofday")
_SEEDING_TEXTS = (b"/dev/urandom", b"random_device")
# Every Rust library links those functions for its hash tables, so there only a crate of generators counts.
_RUST, _RUST_GENERATORS = b"/rustc/", (b"/rand-", b"/rand_core-", b"/fastrand-")


def loaded_libraries() -> set[str]:
    with open("/proc/self/maps", "rb") as file:
        lines = [line for line in file.read().split(b"\n") if b" r-xp " in line and b" /" in line]
    return {line[line.index(b" /") + 1 :].decode(sys.getfilesystemencoding(), "surrogateescape") for line in lines}


class Library:
    def __init__(self, path: str) -> None:
        self._path = path

    def may_hold_random_state(self) -> bool:
        symbols, texts = _sections(self._path, (b".dynstr", b".rodata"))
        if _RUST in texts:
            return any(crate in texts for crate in _RUST_GENERATORS)
        is_seeded = any(b"\0%b\0" % name in symbols for name in _SEEDING)
        return is_seeded or any(text in symbols or text in texts for text in _SEEDING_TEXTS)

    def first_mentioned(self, variables: list[str]) -> str:
        """One that it may read.

        A short name, such as DEBUG, is often part of a word or a message. So it counts only as the end of a C string,
        and not in the system's libraries, whose variables have a prefix.
        """
        texts = _sections(self._path, (b".rodata",))[0] if variables else b""
        for name in variables:
            text = name.encode(errors="surrogateescape")
            is_short = len(text) < 8 or b"_" not in text
            if ("-packages/" in self._path and text + b"\0" in texts) if is_short else text in texts:
                return name
        return ""


def _sections(path: str, names: tuple[bytes, ...]) -> list[bytes]:
    """Of a 64-bit ELF file. For any other, each is the whole file."""
    with open(path, "rb") as file:

        def read(start: int, size: int) -> bytes:
            file.seek(start)
            return file.read(size)

        def number(data: bytes, start: int, size: int) -> int:
            return int.from_bytes(data[start : start + size], sys.byteorder)

        head = file.read(64)
        if not head.startswith(b"\x7fELF\x02") or not (count := number(head, 60, 2)):
            return [read(0, -1)] * len(names)
        table = read(number(head, 40, 8), 64 * count)
        rows = [
            (number(table, at, 4), number(table, at + 24, 8), number(table, at + 32, 8))
            for at in range(0, 64 * count, 64)
        ]
        titles = read(*rows[number(head, 62, 2)][1:])
        places = {titles[title : titles.index(b"\0", title)]: (start, size) for title, start, size in rows}
        return [read(*places[name]) if name in places else b"" for name in names]
