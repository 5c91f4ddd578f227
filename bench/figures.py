"""What a benchmark found. It is printed, and kept in build/bench/figures for the chart."""

import dataclasses
import json
import sys
from pathlib import Path

from testbed import find_muster


@dataclasses.dataclass(frozen=True)
class Figure:
    """With a peer, the bounds are on the ratio of ours to its value. Without bounds it only informs."""

    name: str
    ours: float
    peer: str = ""
    theirs: float = 1
    at_least: float | None = None
    at_most: float | None = None

    @property
    def ratio(self) -> float:
        return self.ours / self.theirs

    @property
    def met(self) -> bool:
        return (self.at_least is None or self.ratio >= self.at_least) and (
            self.at_most is None or self.ratio <= self.at_most
        )

    def __str__(self) -> str:
        text = f"{self.name:62} {self.ours:9.5g}"
        if self.peer:
            text += f"  {self.peer} {self.theirs:.5g}, ratio {self.ratio:.3g}"
        for bound, words in [(self.at_least, "at least"), (self.at_most, "at most")]:
            if bound is not None:
                text += f"  target {words} {bound:.4g}: {'met' if self.met else 'MISSED'}"
        return text


def figures_dir() -> Path:
    return find_muster().parents[1] / "bench" / "figures"


def recall(benchmark: str) -> list[Figure]:
    path = figures_dir() / f"{benchmark}.json"
    if not path.exists():
        sys.exit(f"run `./dev bench {benchmark}` first")
    return [Figure(**fields) for fields in json.loads(path.read_text())]


def conclude(benchmark: str, figures: list[Figure]) -> int:
    """Gives the exit status."""
    print(*figures, sep="\n")
    figures_dir().mkdir(parents=True, exist_ok=True)
    (figures_dir() / f"{benchmark}.json").write_text(json.dumps(list(map(dataclasses.asdict, figures))))
    return 0 if all(figure.met for figure in figures) else 1
