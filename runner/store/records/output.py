"""What runs wrote, in chunks with their offsets."""

from collections.abc import Collection, Iterator, Sequence

from runner.model.run import Chunk
from runner.store.backends.database import Database, id_list


def append(db: Database, chunks: Sequence[tuple[int, int, int, bytes]]) -> None:
    """Each chunk is run, offset, stream and data. A replayed chunk replaces the stored one if it is longer."""
    longest = {chunk[:2]: chunk for chunk in sorted(chunks)}  # One statement may not change a row twice.
    replace = "DO UPDATE SET data = excluded.data WHERE length(excluded.data) > length(output.data)"
    columns = ("run", "position", "stream", "data")
    db.insert("output", columns, list(longest.values()), f"ON CONFLICT (run, position) {replace}")


def cut(db: Database, run: int, start: int, end: int) -> None:
    """Drop the chunks that begin in this range."""
    db.run("DELETE FROM output WHERE run = ? AND position >= ? AND position < ?", (run, start, end))


def written_by(db: Database, runs: Collection[int]) -> Iterator[int]:
    """Those of the runs that have any."""
    return db.values(f"SELECT DISTINCT run FROM output WHERE run IN {id_list(runs)}") if runs else iter(())


def stderr_tail(db: Database, run: int, size: int) -> bytes:
    """What it wrote to stderr within this many bytes of the last."""
    of_stderr = "FROM output WHERE run = ? AND stream = 2"
    last = f"SELECT position {of_stderr} ORDER BY position DESC LIMIT 1"
    sql = f"SELECT data {of_stderr} AND position + length(data) > ({last}) - ? ORDER BY position"
    return b"".join(db.values(sql, (run, run, size)))[-size:]


def read(db: Database, run: int, offset: int = 0, end: int | None = None) -> list[Chunk]:
    """All from `offset` on, without overlaps. Where output was cut, a chunk on stream 0 says so, at the gap's end.

    With `end`, the chunks that begin from there on are left out.
    """
    rows = db.all(
        """SELECT position, stream, data FROM output WHERE run = ? AND position >=
        COALESCE((SELECT MAX(position) FROM output WHERE run = ? AND position <= ?), 0)
        AND position + length(data) > ? AND position < ? ORDER BY position""",
        (run, run, offset, offset, end or 2**62),
    )
    chunks = []
    for position, stream, data in rows:
        if position > offset:
            chunks.append(Chunk(position, 0, f"\n[... {position - offset:,} bytes of output cut ...]\n".encode()))
            offset = position
        if fresh := data[offset - position :]:
            chunks.append(Chunk(offset, stream, fresh))
            offset += len(fresh)
    return chunks
