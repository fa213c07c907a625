"""Score the causes chosen for labelled failures: python benchmarks/causes.py [--misses] [FILE ...]"""

import argparse
import json
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from batch_backend.logs import tail
from batch_backend.logs.layout import MARK, STREAMS, LogPaths
from batch_backend.logs.terminal import clean

DATA = Path(__file__).parent.parent / "tests" / "data" / "causes"
TARGET = 0.9


class Scored(NamedTuple):
    """A `Scored` is one failed run, with the lines that are labelled as its cause and the one we chose."""

    case: str
    labelled: list[str]
    chosen: str | None
    seconds: float

    @property
    def is_right(self) -> bool:
        """Return whether the choice is a labelled line, give or take a prefix, or there is rightly none."""
        if self.chosen is None:
            return not self.labelled
        chosen = self.chosen.removesuffix("…")
        return any(label in chosen or chosen in label for label in self.labelled)


def write_log(paths: LogPaths, lines: list[dict[str, Any]]) -> None:
    """Store the lines as the runner does."""
    streams = [bytearray(), bytearray()]
    marks = bytearray()
    for line in lines:
        stream = STREAMS.index(line["stream"])
        marks += MARK.pack(0, stream, len(streams[0]), len(streams[1]))
        streams[stream] += f"{line['text']}\n".encode()
    Path(paths.marks).write_bytes(marks)
    for stream, content in enumerate(streams):
        Path(paths.head(stream)).write_bytes(content)


def judge(path: Path) -> Iterator[Scored]:
    """Yield each case of the file, scored."""
    with tempfile.TemporaryDirectory() as folder:
        paths = LogPaths(f"{folder}/0.0")
        for row in path.read_bytes().splitlines():
            case = json.loads(row)
            write_log(paths, case["lines"])
            start = time.process_time()
            chosen = tail.failure_line(paths, [], killed=bool(case["signal"]))
            seconds = time.process_time() - start
            causes = [clean(line["text"]).text for line in case["lines"] if line.get("cause")]
            labelled = [" ".join(text.split()) for text in causes]
            yield Scored(case=case["case"], labelled=labelled, chosen=chosen, seconds=seconds)


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path, default=sorted(DATA.glob("*.jsonl")))
    parser.add_argument("--misses", action="store_true", help="list the cases that were judged wrongly")
    options = parser.parse_args()
    met = True
    for path in options.files:
        cases = list(judge(path))
        right = sum(case.is_right for case in cases)
        met &= right >= TARGET * len(cases)
        each = sum(case.seconds for case in cases) / len(cases)
        print(
            f"{path.name:16}{right:3} of {len(cases)} ({right / len(cases):.0%}), {each * 1000:.2f} ms each"
        )
        for case in cases:
            if options.misses and not case.is_right:
                print(f"    {case.case}: chose {case.chosen!r}, not one of {case.labelled}")
    return met


if __name__ == "__main__":
    sys.exit(not main())
