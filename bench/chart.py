"""Draws docs/images/performance.svg from the last runs of the benchmarks beside Slurm."""

import sys
from collections.abc import Iterator
from pathlib import Path
from xml.sax.saxutils import escape

from figures import Figure, recall

# A title, a benchmark, its figure's peer and the start of that one's name.
ROWS = [
    ("Launch on 1 node, ms", "launch", "srun", "ms from submit to last rank, on 1 node"),
    ("Launch on 4 nodes, ms", "launch", "srun", "ms from submit to last rank, on 4"),
    ("Launch on 16 nodes, ms", "launch", "srun", "ms from submit to last rank, on 16"),
    ("Listing 10,000 jobs, ms", "backlog", "squeue", "ms to list"),
    ("Memory with them, MiB", "backlog", "slurmctld", "MiB"),
    ("Trivial jobs a second", "throughput", "sbatch", "jobs a second"),
    ("Submissions a second", "backlog", "sbatch", "submissions a second"),
]
WIDTH, LEFT, LONGEST, ROW, BAR, TOP = 720, 215, 385, 50, 17, 16


def draw(top: int, title: str, figure: Figure) -> Iterator[str]:
    better = "more" if figure.at_least is not None else "less"
    yield f'<text x="16" y="{top + 13}" font-weight="600">{escape(title)}</text>'
    yield f'<text x="16" y="{top + 31}" fill="#57606a" font-size="11">{better} is better</text>'
    bars = [("Muster", figure.ours, "#0969da"), (figure.peer, figure.theirs, "#afb8c1")]
    for number, (name, value, colour) in enumerate(bars):
        y, length = top + number * (BAR + 2), LONGEST * value / max(figure.ours, figure.theirs)
        yield f'<rect x="{LEFT}" y="{y}" width="{length:.1f}" height="{BAR}" rx="2" fill="{colour}"/>'
        yield f'<text x="{LEFT + length + 6:.1f}" y="{y + 13}">{value:,.0f} {escape(name)}</text>'


def main() -> int:
    height = TOP + ROW * len(ROWS)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" '
        'font-family="sans-serif" font-size="13" fill="#1f2328">',
        '<rect width="100%" height="100%" rx="6" fill="#fff"/>',
    ]
    for number, (title, benchmark, peer, name) in enumerate(ROWS):
        figure = next(each for each in recall(benchmark) if each.peer == peer and each.name.startswith(name))
        parts += draw(TOP + ROW * number, title, figure)
    (Path(__file__).parents[1] / "docs/images/performance.svg").write_text("\n".join([*parts, "</svg>\n"]))
    return 0


if __name__ == "__main__":
    sys.exit(main())
