"""`icefs cat --where` selects the rows that Spark does, and Parquet types that Iceberg lacks are refused by name."""

import fcntl
import json
import os
import random
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyspark.sql import SparkSession

from harness.mounts import Mount, run_icefs

SEED = int(os.environ.get("ICEFS_TEST_SEED", "1"))
RANDOM_PREDICATE_COUNT = 2 * int(os.environ.get("ICEFS_TEST_STEPS", "36"))
QUERY_IOCTL, QUERY_PART_BYTES = 0xD0006901, 4096
FLOATS = ["0.1", "-0.0", "0", "NaN", "Infinity", "-Infinity", "16777216", "2.5"]
TIMES = ["2020-12-31 23:59:59.999999", "2021-01-01 00:00:00", "2021-01-01 10:00:00", "1969-12-31 23:00:00"]
FLOAT_LITERALS = [
    *("0.1", "0.1f", "0.1d", "'0.1'", "0", "-0.0", "-0.0d", "16777217", "2.5", "'NaN'"),
    *("double('NaN')", "cast('Infinity' as float)"),
]
TIME_LITERALS = [
    *("'2021-01-01'", "'2021-01-01 10:00:00'", "date '2021-01-01'", "timestamp '2021-01-01 10:00:00'"),
    *("timestamp '2021-01-01 08:00:00+08:00'", "timestamp_ntz '1969-12-31 23:00:00'", "'2020-12-31 23:59:59.9999999'"),
]
# Each column's type, values and literals.
COLUMNS = {
    "i": ("int", ["-2147483648", "2", "3", "16777217"], ["2", "2.5", "'3'", "3000000000", "-2147483648", "16777216f"]),
    "l": (
        "bigint",
        ["9007199254740992", "9007199254740993", "9223372036854775807", "-1"],
        ["9007199254740993", "9007199254740992d", "9223372036854775806.5", "9.223372036854775807e18", "-1.0", "'-1'"],
    ),
    "f": ("float", FLOATS, FLOAT_LITERALS),
    "d": ("double", FLOATS, FLOAT_LITERALS),
    "m": ("decimal(9,2)", ["1.10", "1.11", "-0.01", "9999999.99"], ["1.1", "1.105", "1.1d", "1.1f", "'1.11'", "1e10"]),
    "w": ("decimal(30,4)", ["1.1", "-99999999999999999999999.5"], ["1.1", "1.10001", "-99999999999999999999999.5"]),
    "s": ("string", ["", "it's", "a_b", "a%", "\uffee", "😀"], ["''", "'it''s'", "'a'", "'a_b'", "'\uffee'", "'😀'"]),
    "n": ("string", ["1", "02", "10"], ["2", "1.5", "10L"]),
    "day": ("date", ["2020-12-31", "2021-01-01", "2021-01-02"], TIME_LITERALS),
    "ts": ("timestamp", TIMES, TIME_LITERALS),
    "ntz": ("timestamp_ntz", TIMES, TIME_LITERALS),
    "ok": ("boolean", ["true", "false"], ["true", "false", "'true'"]),
    "x": ("binary", ["a", "é", ""], ["X'61'", "X'C3'", "'é'"]),
}
FIXED_PREDICATES = [
    *("ok", "not ok", "ok is not true", "null", "1 = 1", "i not in (2, null)", "i is distinct from 2"),
    *("s like 'a%'", r"s like 'a\_%'", r"s not like 'a\%'", "s like '%'", "s like 'a!%%' escape '!'"),
    *("home is null", "home.zip < 3", "home.zip is null", "l in (9007199254740992, 1e0)", "d in (0, double('NaN'))"),
]


def generate_predicate(generator: random.Random, depth: int) -> str:
    if depth > 0:
        left, right = (generate_predicate(generator, generator.randrange(depth)) for _ in range(2))
        return f"{generator.choice(['', 'not '])}({left} {generator.choice(['and', 'or'])} {right})"
    name = generator.choice(list(COLUMNS))
    first, second = generator.choices([*COLUMNS[name][2], "null"], k=2)
    operator = generator.choice(["=", "==", "!=", "<>", "<", "<=", ">", ">=", "<=>"])
    negation = generator.choice(["", "not"])
    return generator.choice(
        [
            f"{name} {operator} {first}",
            f"{first} {operator} {name}",
            f"{name} {negation} in ({first}, {second})",
            f"{name} {negation} between {first} and {second}",
        ]
    )


def select_ids(table: Path, predicate: str) -> list[int]:
    """Makes the system calls of `icefs cat --where`, because a process for each predicate is too slow."""
    query = json.dumps({"where": predicate, "columns": ["id"], "no_header": True})
    with (table / ".icefs-stream.csv").open("rb", buffering=0) as stream:
        fcntl.ioctl(stream, QUERY_IOCTL, bytearray(query.encode().ljust(QUERY_PART_BYTES)))
        return sorted(map(int, stream.read().split()))


def test_predicates_select_the_rows_that_spark_does(spark: SparkSession, catalog: str, mnt: Mount) -> None:
    generator = random.Random(SEED)
    rows = [(index, *(generator.choice([*values, None]) for _, values, _ in COLUMNS.values())) for index in range(60)]
    strings = spark.createDataFrame(rows, "id int, " + ", ".join(f"{name} string" for name in COLUMNS))
    casts = [f"cast({name} as {column_type}) as {name}" for name, (column_type, _, _) in COLUMNS.items()]
    home = "if(id % 3 = 0, null, named_struct('zip', nullif(id % 5, 0))) as home"
    strings.selectExpr("id", *casts, home).coalesce(1).createOrReplaceTempView("predicate_rows")
    spark.sql(f"create table {catalog}.db.t partitioned by (days(ts), bucket(2, i)) as select * from predicate_rows")

    predicates = [*FIXED_PREDICATES]
    for name, (_, _, literals) in COLUMNS.items():
        predicates += [f"{name} {operator} {literal}" for literal in literals for operator in ("=", "<")]
    predicates += [generate_predicate(generator, index % 4) for index in range(RANDOM_PREDICATE_COUNT)]
    results = spark.table(f"{catalog}.db.t").selectExpr("id", *predicates).collect()
    mismatches = {}
    for index, predicate in enumerate(predicates, 1):
        actual, expected = select_ids(mnt / "db/t", predicate), sorted(row[0] for row in results if row[index])
        if actual != expected:
            mismatches[predicate] = sorted({*actual} ^ {*expected})
    assert mismatches == {}


def test_cat_skips_the_row_groups_that_statistics_exclude(mnt: Mount, warehouse: Path) -> None:
    mnt.ctl("db", "create table t (id bigint, other bigint)")
    mnt.ctl("db/t", "set write.parquet.row-group-size-bytes=65536")
    mnt.write_file("db/t/a.csv", "id,other\n" + "".join(f"{i},{i}\n" for i in range(200_000)))
    [path] = (warehouse / "db/t/data").rglob("*.parquet")
    metadata = pq.read_metadata(path)
    assert metadata.num_row_groups > 1
    first, last = metadata.row_group(0), metadata.row_group(metadata.num_row_groups - 1)
    with path.open("r+b") as file:
        for chunk in first.column(0), last.column(1):
            file.seek(chunk.data_page_offset)
            file.write(b"\xff" * 32)

    assert run_icefs("cat", mnt / "db/t", "--where=id = 199999", "--columns=id").stdout == "id\n199999\n"
    for options in ["--where=id = 5", "--columns=id"], ["--where=id = 199999"]:
        assert "damaged" in run_icefs("cat", mnt / "db/t", *options, check=False).stderr


def test_parquet_integers_of_another_type_are_refused(mnt: Mount, tmp_path: Path) -> None:
    durations = pa.array([90], pa.duration("s"))
    periods = pa.Table.from_pandas(pd.DataFrame({"v": pd.period_range("2024-01", periods=1, freq="M")}))
    extension = pa.field("v", pa.int64(), metadata={"ARROW:extension:name": "example.money"})
    cases = [
        (pa.table({"v": durations}), "Arrow type duration"),
        (pa.table({"v": pa.StructArray.from_arrays([durations], ["d"])}), "Arrow type duration"),
        (pa.table({"v": pa.array([[90]], pa.list_(pa.duration("s")))}), "Arrow type duration"),
        (pa.table({"v": pa.array([[("a", 90)]], pa.map_(pa.string(), pa.duration("s")))}), "Arrow type duration"),
        (periods, "period"),
        (pa.table([[1]], pa.schema([extension])), "example.money"),
        (pa.table({"v": [1]}, metadata=periods.schema.metadata), "period[M]"),
        (pa.table({"v": pa.array([1], pa.decimal256(40, 2))}), "DECIMAL(40,2)"),
    ]
    (mnt / "db/new").mkdir()
    mnt.ctl("db", "create table t (v string)")
    for table, cause in cases:
        pq.write_table(table, tmp_path / "a.parquet")
        assert cause in run_icefs("load", mnt / "db/new", tmp_path / "a.parquet", check=False).stderr
    pq.write_table(cases[0][0], tmp_path / "a.parquet")
    with pytest.raises(OSError, match="Invalid argument|not supported"):
        mnt.write_file("db/t/a.parquet", (tmp_path / "a.parquet").read_bytes())

    plain = pd.DataFrame({"v": pd.array([7], "Int32"), "c": pd.Categorical([8]), "ts": pd.to_datetime(["2024-01-02"])})
    plain.to_parquet(mnt / "db/new/b.parquet")
    assert run_icefs("cat", mnt / "db/new", "--columns=v,c").stdout == "v,c\n7,8\n"
