"""Figures as text, and text as Markdown tables."""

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


def verdict(ratio: float | None, target: float | None) -> str:
    if ratio is None or target is None:
        return ""
    bound = f"{target:.3g}×" if target >= 1 else f"1/{1 / target:.3g}"
    return f"{bound}, {'met' if ratio >= target else 'missed'}"


def escaped(text: str) -> str:
    return re.sub(r"([\\|<\[*`])", r"\\\1", " ".join(text.split()))


def table(lines: Sequence[Line], pad: bool = False) -> str:
    """Columns that are empty throughout are left out. `pad` aligns the rest for a terminal."""
    headings = dict.fromkeys(heading for line in lines for heading in line)
    columns = [[h, "---", *(escaped(line.get(h, "")) for line in lines)] for h in headings]
    columns = [column for column in columns if any(column[2:])]
    if pad:
        columns = [[cell.ljust(max(map(len, column))) for cell in column] for column in columns]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in zip(*columns, strict=True))
