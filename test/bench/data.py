"""The deterministic input datasets, and the digest by which results are compared."""

import json
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import duckdb

if TYPE_CHECKING:  # peers.py imports this, and the harness would count in its memory
    from harness.mounts import Mount


@dataclass(frozen=True)
class DatasetSpec:
    """The columns, partitioning and file format of a dataset."""

    columns: dict[str, tuple[str, str]]
    """Maps each column name to its DuckDB type and the SQL expression of its value in row n."""
    partition_keys: list[str] = field(default_factory=list)
    """The partition fields: columns, or placed_year."""
    suffix: str = ".csv"
    copy_options: str = "header"
    order_by: str = "n"


def _format_random_int(seed: int, upper_bound: int) -> str:
    return f"(hash(n, {seed}) % {upper_bound})::bigint"


def _format_random_choice(seed: int, words: str) -> str:
    return f"{words.split()}[1 + {_format_random_int(seed, len(words.split()))}]"


_CITIES = (
    "lisbon oslo nairobi santiago osaka montreal jakarta krakow "
    "auckland tbilisi lima marseille accra hanoi denver adelaide"
)
_FOUR_YEARS_IN_SECONDS = (4 * 365 + 1) * 86400

ORDERS = DatasetSpec(
    {
        "id": ("bigint", "n"),
        "customer": ("int", _format_random_int(1, 900_000)),
        "city": ("varchar", _format_random_choice(2, _CITIES)),
        "placed": (
            "timestamp",
            f"timestamp '2021-01-01' + to_seconds({_format_random_int(3, _FOUR_YEARS_IN_SECONDS)})",
        ),
        "total": ("decimal(12,2)", f"{_format_random_int(4, 800_000)} * 0.01"),
        "items": ("int", f"1 + {_format_random_int(5, 24)}"),
        "state": ("varchar", _format_random_choice(6, "open packed sent refunded")),
        "link": (
            "varchar",
            f"printf('/shop/%d?visit=%012x', {_format_random_int(7, 400_000)}, {_format_random_int(8, 1 << 48)})",
        ),
        "remark": (
            "varchar",
            f"""case {_format_random_int(9, 10)} when 0 then 'fragile, mark "this way up"'
                when 1 then null when 2 then null when 3 then null
                else 'gate ' || {_format_random_int(10, 4000)} end""",
        ),
    },
    ["city", "placed_year"],
)


def make_sharded_spec(partition_count: int) -> DatasetSpec:
    return DatasetSpec(ORDERS.columns | {"shard": ("int", f"n % {partition_count}")}, ["shard"])


def _make_city_spec(columns: dict[str, tuple[str, str]]) -> DatasetSpec:
    return DatasetSpec({"city": ORDERS.columns["city"]} | columns, ["city"])


_NON_ASCII_EXPRESSION = (
    f"repeat(chr(20000 + {_format_random_int(1, 900)}::int) || '市中山路 café ', 5 + {_format_random_int(2, 40)}) || n"
)

# Dataset variants, each with the row count that gives about 100 MB.
DATASET_SPECS: dict[str, tuple[DatasetSpec, int]] = {
    "1 KB": (ORDERS, 10),
    "quoted": (replace(ORDERS, copy_options="header, force_quote *"), 1_000_000),
    "sorted": (replace(ORDERS, order_by="city, placed"), 1_000_000),
    "gzip": (replace(ORDERS, suffix=".csv.gz"), 1_000_000),
    "JSON Lines": (replace(ORDERS, suffix=".jsonl", copy_options="format json"), 600_000),
    "1 partition": (make_sharded_spec(1), 1_000_000),
    "10,000 partitions": (replace(make_sharded_spec(10_000), order_by="shard"), 1_000_000),
    "narrow": (_make_city_spec({"id": ("bigint", "n")}), 6_000_000),
    "wide": (_make_city_spec({f"c{i}": ("int", f"{_format_random_int(i, 2000)} - 500") for i in range(500)}), 50_000),
    "floats": (
        _make_city_spec({f"x{i}": ("double", f"{_format_random_int(i, 1 << 53)} / 7e12") for i in range(8)}),
        700_000,
    ),
    "long non-ASCII": (_make_city_spec({"address": ("varchar", _NON_ASCII_EXPRESSION)}), 200_000),
}


def connect_duckdb() -> duckdb.DuckDBPyConnection:
    """Returns a DuckDB connection with extension download and the file cache disabled."""
    disabled_settings = ("autoinstall_known_extensions", "autoload_known_extensions", "enable_external_file_cache")
    return duckdb.connect(config=dict.fromkeys(disabled_settings, False))


def quote_sql_string(path: str | Path) -> str:
    return "'" + str(path).replace("'", "''") + "'"


def format_parquet_scan(directory: Path) -> str:
    return f"read_parquet({quote_sql_string(directory / '**' / '*.parquet')}, hive_partitioning=true)"


class Dataset:
    """row_count rows of a DatasetSpec. Each file is written on first access."""

    def __init__(self, spec: DatasetSpec, row_count: int, work_directory: Path) -> None:
        work_directory.mkdir(exist_ok=True)
        self.spec = spec
        self.row_count = row_count
        self.types = {name: type_name for name, (type_name, _) in spec.columns.items()}
        self._work_directory = work_directory
        values = ", ".join(f"({value})::{type_name} as {name}" for name, (type_name, value) in spec.columns.items())
        order = "" if spec.order_by == "n" else f"order by {spec.order_by}"
        self._query = f"select {values} from range({row_count}) numbers(n) {order}"

    def write_file(self, name: str, options: str, where: str = "true") -> Path:
        path = self._work_directory / name
        connect_duckdb().sql(f"copy (from ({self._query}) where {where}) to {quote_sql_string(path)} ({options})")
        return path

    @cached_property
    def text_file(self) -> Path:
        return self.write_file("input" + self.spec.suffix, self.spec.copy_options)

    @cached_property
    def parquet_file(self) -> Path:
        return self.write_file("input.parquet", "format parquet, compression zstd")

    @cached_property
    def digest(self) -> tuple[int, int]:
        return self.compute_digest(f"({self._query})")

    def compute_digest(self, relation: str) -> tuple[int, int]:
        """Returns the row count of relation and the sum of its row hashes, which is independent of row order."""
        values = ", ".join(f"{name}::{type_name}" for name, type_name in self.types.items())
        [(count, total)] = connect_duckdb().sql(f"select count(*), sum(hash({values})) from {relation}").fetchall()
        return count, total

    def compute_csv_digest(self, path: Path) -> tuple[int, int]:
        options = f"""header=true, auto_detect=false, escape='"', columns={self.types}"""
        return self.compute_digest(f"read_csv({quote_sql_string(path)}, {options})")

    def describe_table(self, is_partitioned: bool = True) -> str:
        """Returns the column types and partition keys as JSON, for peers.py."""
        return json.dumps({"types": self.types, "keys": self.spec.partition_keys if is_partitioned else []})

    def create_table(self, mount: Mount, name: str = "t", is_partitioned: bool = True) -> Path:
        """Creates the table in mount, and returns its directory."""
        spark_types = {"varchar": "string", "timestamp": "timestamp_ntz"}
        columns = ", ".join(
            f"{column} {spark_types.get(type_name, type_name)}" for column, type_name in self.types.items()
        )
        keys = ", ".join(self.spec.partition_keys).replace("placed_year", "years(placed)")
        mount.ctl("db", f"create table {name} ({columns})" + (f" partitioned by ({keys})" if is_partitioned else ""))
        return mount / f"db/{name}"
