"""The README's walk-through, as data."""

from typing import NamedTuple

COLUMNS = "id int, name string, loc string, ts timestamp"


class Row(NamedTuple):
    id: int
    name: str
    loc: str
    epoch_seconds: int


class Step(NamedTuple):
    """An insert of rows, then spec_change: `add` or `drop`, and a partition field. The last step has None."""

    rows: list[Row]
    spec_change: tuple[str, str] | None

    def format_csv(self) -> str:
        return "id,name,loc,ts\n" + "".join(",".join(map(str, row)) + "\n" for row in self.rows)

    def format_sql_values(self) -> str:
        return ", ".join(f"({r.id}, '{r.name}', '{r.loc}', timestamp_seconds({r.epoch_seconds}))" for r in self.rows)


_FIRST_FILE_ROWS = [Row(1, "zs", "beijing", 1608469830), Row(3, "ww", "shanghai", 1603096230)]
_SECOND_FILE_ROWS = [Row(5, "tq", "hangzhou", 1608279630), Row(2, "ls", "shandong", 1634559630)]
_THIRD_FILE_ROWS = [Row(4, "ml", "beijing", 1639920630), Row(6, "gb", "tianjin", 1576843830)]

STEPS = [
    Step(_FIRST_FILE_ROWS, ("add", "loc")),
    Step(_SECOND_FILE_ROWS, ("add", "years(ts)")),
    Step(_THIRD_FILE_ROWS, ("drop", "loc")),
    Step(_THIRD_FILE_ROWS, ("drop", "years(ts)")),
    Step(_SECOND_FILE_ROWS, None),
]
