"""Score the severity rules on labelled logs: python benchmarks/severity.py [--misses] [--speed] [FILE ...]"""

import argparse
import json
import random
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from batch_backend.logs.severity import Classifier, candidates
from batch_backend.logs.terminal import clean

DATA = Path(__file__).parent.parent / "tests" / "data" / "severity"


class Scored(NamedTuple):
    """A `Scored` is a line with its label, the level by our rules, and the level if stderr meant error."""

    case: str
    text: str
    label: str
    rules: str
    baseline: str


def judge(path: Path) -> Iterator[Scored]:
    """Yield each labelled line of the file, scored."""
    for row in path.read_bytes().splitlines():
        case = json.loads(row)
        classifiers: dict[str, Classifier] = defaultdict(Classifier)
        for line in case["lines"]:
            text = clean(line["text"]).text
            level = classifiers[line["stream"]].feed(text).level.replace("debug", "info")
            if line["level"]:
                baseline = "error" if line["stream"] == "stderr" else "info"
                yield Scored(case["case"], text, line["level"], level, baseline)


def shares(pairs: list[tuple[str, str]]) -> list[float]:
    """Return accuracy, false errors, errors found and warnings found, for pairs of label and verdict."""
    counts = Counter(pairs)
    labels = Counter(label for label, _ in pairs)
    return [sum(label == given for label, given in pairs) / len(pairs)] + [
        counts[label, given] / max(labels[label], 1)
        for label, given in (("info", "error"), ("error", "error"), ("warning", "warning"))
    ]


def figures(pairs: list[tuple[str, str]]) -> str:
    return "".join(f"{share:16.1%}" for share in shares(pairs))


def speed() -> None:
    """Print the speed of the search for candidates: the best of five over about 4 MB, in processor time."""
    rng = random.Random(0)
    chatter = "2026-01-01 12:00:00 INFO processed record {n} of shard 7 in 12 ms\n"
    logs = {
        "chatter": lambda n: chatter.format(n=n),
        "chatter, 1 error in 1,000": lambda n: chatter.format(n=n) if n % 1000 else "ERROR bad record\n",
        "coloured chatter": lambda n: chatter.format(n=n).replace("INFO", "\x1b[32mINFO\x1b[0m"),
        "a random id on each line": lambda n: chatter.format(n=f"{rng.getrandbits(128):x}"),
    }
    for name, make in logs.items():
        chunk = "".join(map(make, range(55_000))).encode()
        times = []
        for _ in range(5):
            start = time.process_time()
            list(candidates(chunk))
            times.append(time.process_time() - start)
        print(f"candidates, {name}: {len(chunk) / min(times) / 1e6:.0f} MB/s")
    classifier = Classifier()
    start = time.process_time()
    for n in range(20_000):
        classifier.feed(chatter.format(n=n)[:-1])
    print(f"Classifier.feed, chatter: {20_000 / (time.process_time() - start):,.0f} lines/s")


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path, default=sorted(DATA.glob("*.jsonl")))
    parser.add_argument("--misses", action="store_true", help="list the lines that were judged wrongly")
    parser.add_argument("--speed", action="store_true", help="also time the search for candidates")
    options = parser.parse_args()
    columns = ("accuracy", "false errors", "errors found", "warnings found")
    print(" " * 30 + "".join(f"{column:>16}" for column in columns))
    met = True
    for path in options.files:
        lines = list(judge(path))
        accuracy, false_errors, found, _ = shares([(line.label, line.rules) for line in lines])
        met &= accuracy >= 0.9 and false_errors <= 0.02 and found >= 0.85
        print(
            f"{f'{path.name}, {len(lines)} lines':30}{figures([(line.label, line.rules) for line in lines])}"
        )
        print(f"{'  stderr is error':30}{figures([(line.label, line.baseline) for line in lines])}")
        for line in lines:
            if options.misses and line.label != line.rules:
                print(f"    {line.case}: {line.label} called {line.rules}: {line.text[:160]}")
    if options.speed:
        speed()
    return met


if __name__ == "__main__":
    sys.exit(not main())
