"""Figures as text, and text as tables."""

import re
from collections.abc import Sequence

Line = dict[str, str]


def figure(value: float) -> str:
    """Three significant digits, with no exponent."""
    rounded = float(f"{value:.3g}")
    return f"{rounded:,.0f}" if rounded >= 100 else f"{rounded:#.3g}"


def duration(seconds: float | None) -> str:
    if not seconds:
        return ""
    if seconds < 1e-3:
        return f"{figure(seconds * 1e6)} µs"
    return f"{figure(seconds * 1e3)} ms" if seconds < 1 else f"{figure(seconds)} s"


def megabytes(nbytes: int | None) -> str:
    return "" if nbytes is None else f"{nbytes / 1e6:,.0f} MB"


def times(ratio: float | None) -> str:
    return "" if ratio is None else f"{figure(ratio)}×"


def escaped(text: str) -> str:
    return re.sub(r"([\\|<\[*`])", r"\\\1", " ".join(text.split()))


def markdown(lines: Sequence[Line]) -> str:
    headings, *rows = _grid(lines)
    grid = [headings, ["---"] * len(headings), *([*map(escaped, row)] for row in rows)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in grid)


def aligned(lines: Sequence[Line]) -> str:
    """The table for a terminal."""
    grid = _grid(lines)
    widths = [max(map(len, column)) for column in zip(*grid, strict=True)]
    return "\n".join("  ".join(map(str.ljust, cells, widths)).rstrip() for cells in grid)


def _grid(lines: Sequence[Line]) -> list[list[str]]:
    """The headings and the cells, without the columns that are empty throughout."""
    headings = dict.fromkeys(heading for line in lines for heading in line)
    kept = [heading for heading in headings if any(line.get(heading) for line in lines)]
    return [kept, *([line.get(heading, "") for heading in kept] for line in lines)]
