"""The short tables of the manual and the README. They show results, and no targets."""

from collections.abc import Sequence
from statistics import geometric_mean

from xpca._bench import records
from xpca._bench.cells import Line, duration, markdown, times
from xpca._bench.records import DEFAULT, Race, Row
from xpca._bench.tables import error, ratio

Tables = dict[str, list[Race]]

FIT_TABLES = (records.REAL, records.FIT, records.SINGLE_CELL, records.GPU_FIT)
_README_SPEED = (
    "sentence embeddings",
    "GPT-2 activations",
    "image patches",
    "XLM-R tokens",
    "tall",
    "wide",
    "sparse",
    "single-cell",
)
_README_ACCURACY = ("sentence embeddings", "GPT-2 activations", "embeddings", "wide")
_RIVAL = "Fastest accurate peer"


def fits(tables: Tables) -> list[Race]:
    return [race for title in FIT_TABLES for race in tables.get(title, ())]


def speed_table(races: Sequence[Race]) -> str:
    lines = []
    for race in races:
        rival = race.fastest("peer")
        lines.append(
            {
                "Workload": race.name,
                "Shape": _shape(race),
                "xpca": duration(race.ours.seconds),
                _RIVAL: _name(rival) if rival else "none",
                "Faster by": ratio(race, rival),
                "Over scikit-learn's default": ratio(race, race.named(DEFAULT)),
            }
        )
    return markdown(lines)


def mean_gain(races: Sequence[Race]) -> str:
    """Over the fastest accurate peer, in the races that had one."""
    gains = [gain for race in races if (gain := race.gain(race.fastest("peer")))]
    if not gains:
        return ""
    return f"{times(geometric_mean(gains))} in geometric mean over {len(gains)} workloads"


def accuracy_table(tables: Tables) -> str:
    races = [race for race in fits(tables) if race.name in _README_ACCURACY]
    lines = [
        {
            "Data": race.name,
            "Shape": _shape(race),
            "xpca": error(race.ours),
            "scikit-learn's default": error(race.named(DEFAULT)),
        }
        for race in races + tables.get(records.ACCURACY, [])
    ]
    return markdown(lines) if lines else ""


def readme_tables(tables: Tables) -> str:
    """A selection of the fits. The weakest result is always in it."""
    compared = [race for race in fits(tables) if race.fastest("peer")]
    if not compared:
        return accuracy_table(tables)
    weakest = min(compared, key=lambda race: race.gain(race.fastest("peer")))
    lines = [
        {
            "Workload": race.name + " (the least gain)" * (race is weakest),
            "Shape": _shape(race),
            _RIVAL: _name(race.fastest("peer")),
            "xpca is faster by": ratio(race, race.fastest("peer")),
        }
        for race in compared
        if race.name in _README_SPEED or race is weakest
    ]
    means = [f"{title}: {mean_gain(tables[title])}." for title in FIT_TABLES[:2] if title in tables]
    heading = "The largest relative error of the variances, against float64:"
    return "\n\n".join([markdown(lines), " ".join(means), heading, accuracy_table(tables)])


def other_work(tables: Tables) -> tuple[str, str]:
    """A line for each other table: beside accurate peers, and beside work that gives a scale."""
    peers, yardsticks = [], []
    for title, races in tables.items():
        if title not in (*FIT_TABLES, records.ACCURACY):
            peers += _range(title, [(race, race.fastest("peer")) for race in races])
            yardsticks += _range(title, [(race, _yardstick(race)) for race in races])
    return markdown(peers) if peers else "", markdown(yardsticks) if yardsticks else ""


def _yardstick(race: Race) -> Row | None:
    """The baseline or the other solver that the race sets xpca against."""
    rows = (row for row in race.rows if row.role in ("baseline", "variant") and row.target)
    return next((row for row in rows if row.times), None)


def _range(title: str, pairs: Sequence[tuple[Race, Row | None]]) -> list[Line]:
    pairs = [(race, row) for race, row in pairs if row]
    if not pairs:
        return []
    gains = [race.gain(row) for race, row in pairs]
    names = (_kind(row) for _, row in pairs)
    span = dict.fromkeys([times(min(gains)), times(max(gains))])
    return [
        {
            "Work": title,
            "Cases": str(len(gains)),
            "Beside": "; ".join(dict.fromkeys(names)),
            "Ratio": "–".join(span),
            "Mean": times(geometric_mean(gains)) * (len(gains) > 2),
        }
    ]


def _kind(row: Row) -> str:
    """A contender's name, without what varies within a table."""
    if row.role == "variant":
        return "xpca's best solver" if row.name.startswith("xpca") else row.name
    if row.role == "peer":
        return row.name.split()[0]
    return "reading it" if row.name.startswith("read with") else row.name


def _name(row: Row) -> str:
    return f"scikit-learn {row.note}" if row.name == DEFAULT and row.note else row.name


def _shape(race: Race) -> str:
    size, *_, dtype, count = race.about.split(", ")
    return f"{size.replace(' × ', '×')} {dtype}, {count.replace(' ', '')}"
