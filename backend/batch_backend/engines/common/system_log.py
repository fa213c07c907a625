"""Reading the `system` stream, which is short and comes as a list."""

from batch_backend.model.logs import LogChunk, LogLine, ReadQuery


def read_system(everything: list[LogLine], attempt: int | None, query: ReadQuery) -> LogChunk:
    lines = [
        it for it in everything[query.cursor[0] if query.cursor else 0 :] if it.level.rank >= query.level.rank
    ]
    if query.tail is not None and not query.cursor:
        lines = lines[max(0, len(lines) - query.tail) :]
    return LogChunk(
        lines=[] if query.plain else lines,
        text="".join(f"{line.text}\n" for line in lines) if query.plain else "",
        cursor=(len(everything), 0),
        attempt=attempt,
        more=False,
        live=False,
    )
