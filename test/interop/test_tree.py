"""Directory names as path readers decode them, and manifests as Spark and PyIceberg write and read them."""

import json
from pathlib import Path

import polars as pl
import pyarrow.dataset as ds
import pytest
from pyiceberg.table import StaticTable
from pyspark.sql import SparkSession
from pyspark.sql.functions import col

from harness.mounts import Mount
from harness.readers import connect_duckdb, get_path_readers, list_data_files, read_file, read_sorted_rows
from harness.spark import query_sorted_rows

SPECIAL_VALUES = [
    None,
    "null",
    "NULL",
    "__HIVE_DEFAULT_PARTITION__",
    "2024-10-24 10:02:04",
    "11/12/13",
    "a+b c",
    "100%41",
    "k=v",
    "北京",
    "*?[x]{y}\\",
    "line\nbreak",
    "..",
]


def write_json_lines(mnt: Mount, name: str, rows: list[dict[str, object]]) -> None:
    mnt.write_file(name, "".join(json.dumps(row) + "\n" for row in rows))


def test_readers_decode_every_value_and_find_it_by_filter(spark: SparkSession, mnt: Mount) -> None:
    mnt.ctl("db", "create table t (id int, s string) partitioned by (s)")
    write_json_lines(mnt, "db/t/a.jsonl", [{"id": i, "s": s} for i, s in enumerate(SPECIAL_VALUES)])
    for name, read in get_path_readers(spark).items():
        actual = {row["id"]: row["s"] for row in read(mnt / "db/t").to_pylist()}
        # These decode a value before they compare it with Hive's null, so no escaping distinguishes the two.
        if name in ("pyarrow", "polars"):
            assert actual[3] in (None, SPECIAL_VALUES[3])
            actual[3] = SPECIAL_VALUES[3]
        assert actual == dict(enumerate(SPECIAL_VALUES)), name

    directory, filter_value = str(mnt / "db/t"), SPECIAL_VALUES[4]
    assert [row.id for row in spark.read.parquet(directory).where(col("s") == filter_value).collect()] == [4]
    assert ds.dataset(directory, partitioning="hive").to_table(filter=ds.field("s") == filter_value)[
        "id"
    ].to_pylist() == [4]
    assert pl.scan_parquet(directory).filter(pl.col("s") == filter_value).collect()["id"].to_list() == [4]
    query = "select id from read_parquet(?, hive_partitioning=true) where s = ?"
    assert connect_duckdb().execute(query, [f"{directory}/**/*.parquet", filter_value]).fetchall() == [(4,)]


@pytest.mark.parametrize("key", ["_hidden", "my key", "a:b", "地"])
def test_no_reader_skips_a_key_with_special_characters(spark: SparkSession, mnt: Mount, key: str) -> None:
    mnt.ctl("db", f"create table t (id int, `{key}` string) partitioned by (`{key}`)")
    write_json_lines(mnt, "db/t/a.jsonl", [{"id": 1, key: "x"}, {"id": 2, key: "y"}])
    for name, read in get_path_readers(spark).items():
        assert sorted((row["id"], row[key]) for row in read(mnt / "db/t").to_pylist()) == [(1, "x"), (2, "y")], name


# A column, its type, two values as SQL, and the directory of the first.
PARTITION_TYPE_CASES = [
    ("b", "boolean", "true", "false", "true"),
    ("my-int", "int", "-7", "7", "-7"),
    ("1long", "bigint", "-9000000000L", "0L", "-9000000000"),
    ("f", "float", "1.0F", "cast('NaN' as float)", "1.0"),
    ("d", "double", "1.0E10D", "-0.5D", "1.0E10"),
    ("dec", "decimal(9,2)", "-1.28", "327.68", "-1.28"),
    ("wide", "decimal(38,0)", "-12345678901234567890123", "128", "-12345678901234567890123"),
    ("day", "date", "date'1969-12-31'", "date'2021-12-19'", "1969-12-31"),
    (
        "ts",
        "timestamp",
        "timestamp'2021-12-19 10:00:00.5'",
        "timestamp'1960-01-01'",
        "2021-12-19T10%3A00%3A00.5%2B00%3A00",
    ),
    (
        "ntz",
        "timestamp_ntz",
        "timestamp_ntz'2021-12-19 10:00:00'",
        "timestamp_ntz'1960-01-01'",
        "2021-12-19T10%3A00%3A00",
    ),
    ("地", "string", "'a b'", "'北京'", "a%20b"),
    ("bin", "binary", "X'FF00'", "X'01'", "ff00"),
]


@pytest.mark.parametrize("format_version", [1, 2, 3])
def test_manifests_of_every_partition_type_round_trip_with_spark(
    spark: SparkSession, catalog: str, mnt: Mount, warehouse: Path, format_version: int
) -> None:
    table, names = f"{catalog}.db.t", [f"`{name}`" for name, *_ in PARTITION_TYPE_CASES]
    columns = ", ".join(f"`{name}` {type_name}" for name, type_name, *_ in PARTITION_TYPE_CASES)
    spark.sql(
        f"create table {table} (id int, {columns}) using iceberg partitioned by ({', '.join(names)}) "
        f"tblproperties ('format-version'='{format_version}')"
    )
    first_values = ", ".join(case[2] for case in PARTITION_TYPE_CASES)
    second_values = ", ".join(case[3] for case in PARTITION_TYPE_CASES)
    null_values, other_values = ", ".join(["null"] * len(PARTITION_TYPE_CASES)), second_values.replace("false", "true")
    spark.sql(
        f"insert into {table} values (1, {first_values}), (2, {second_values}), (3, {null_values}), (4, {other_values})"
    )
    leaf = mnt / "db/t" / "/".join(f"{case[0]}={case[4]}" for case in PARTITION_TYPE_CASES)
    assert read_sorted_rows(leaf, "id") == [(1,)]
    query = f"select string(partition) from {table}.partitions where not partition.b <=> true"
    partitions = query_sorted_rows(spark, query)
    # This rewrites Spark's manifest.
    mnt.ctl("db/t", "delete id=4")

    # One more row in each directory, with every value but id from its path.
    for path in list_data_files(mnt / "db/t"):
        (path.parent / "more.csv").write_text(f"id\n{read_file(path)['id'][0].as_py() + 10}\n")
    assert query_sorted_rows(spark, query) == partitions
    for condition, expected_ids in [
        (" and ".join(f"`{case[0]}` = {case[2]}" for case in PARTITION_TYPE_CASES), [(1,), (11,)]),
        (" and ".join(f"`{case[0]}` = {case[3]}" for case in PARTITION_TYPE_CASES), [(2,), (12,)]),
        (" and ".join(f"{name} is null" for name in names), [(3,), (13,)]),
    ]:
        assert query_sorted_rows(spark, f"select id from {table} where {condition}") == expected_ids
    if format_version == 3:
        assert query_sorted_rows(spark, f"select id, _row_id < 4 from {table}") == [
            (i, i < 4) for i in (1, 2, 3, 11, 12, 13)
        ]
        assert query_sorted_rows(spark, f"select count(distinct _row_id) from {table}") == [(6,)]

    version_hint = (warehouse / "db/t/metadata/version-hint.text").read_text().strip()
    pyiceberg_table = StaticTable.from_metadata(str(warehouse / f"db/t/metadata/v{version_hint}.metadata.json"))
    assert len(list(pyiceberg_table.scan(row_filter="dec = -1.28").plan_files())) == 2

    spark.sql(f"call {catalog}.system.rewrite_manifests('db.t')")
    spark.sql(f"delete from {table} where id = 1")
    assert read_sorted_rows(leaf, "id") == [(11,)]
