"""Path readers get every row exactly once, or an error."""

import shutil
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path

import polars as pl
import pyarrow.dataset as ds
import pytest
from pyspark.sql import SparkSession

from harness import sort_rows
from harness.mounts import Mount, Mounter
from harness.readers import Reader, connect_duckdb, get_path_readers, list_data_files, read_pandas, read_sorted_rows
from harness.spark import query_sorted_rows
from harness.walkthrough import COLUMNS, STEPS, Row

ALL_ROWS = [row for step in STEPS for row in step.rows]


def run_walkthrough(mount: Mount, format_version: int) -> Iterator[list[Row]]:
    """Runs the walk-through on db/t, and yields the table's rows after each insert and each change."""
    mount.ctl("db", f"create table t ({COLUMNS}) tblproperties ('format-version'='{format_version}')")
    rows: list[Row] = []
    for index, step in enumerate(STEPS):
        mount.write_file(f"db/t/{index}.csv", step.format_csv())
        rows += step.rows
        yield rows
        if step.spec_change:
            mount.ctl("db/t", " ".join(step.spec_change))
            yield rows


@pytest.fixture(scope="module")
def renamed_column_mount(module_mount: Mounter, tmp_path_factory: pytest.TempPathFactory) -> Mount:
    """The walk-through's table, with the column name renamed to person."""
    mount = module_mount(tmp_path_factory.mktemp("warehouse"))
    (mount / "db").mkdir()
    for _ in run_walkthrough(mount, 2):
        pass
    mount.ctl("db/t", "tag before")
    mount.ctl("db/t", "rename column name to person")
    return mount


def read_rows(read: Reader, directory: Path, name_column: str = "name") -> list[tuple[object, ...]]:
    rows = read(directory).to_pylist()
    return sort_rows((row["id"], row[name_column], row["loc"], int(row["ts"].timestamp())) for row in rows)


def try_read_ids(read: Reader, directory: Path) -> list[int] | None:
    try:
        return sorted(read(directory)["id"].to_pylist())
    except Exception:  # Each reader raises different exception types.
        return None


@pytest.mark.parametrize("format_version", [1, 2])
def test_every_walkthrough_step_shows_every_row(mnt: Mount, spark: SparkSession, format_version: int) -> None:
    for rows in run_walkthrough(mnt, format_version):
        for reader, read in get_path_readers(spark).items():
            assert read_rows(read, mnt / "db/t") == sort_rows(rows), reader
        assert read_rows(read_pandas, mnt / "db/t@hive") == sort_rows(rows)


@pytest.mark.parametrize("view", ["t", "t@hive"])
def test_a_renamed_column_has_its_values_in_old_files(
    renamed_column_mount: Mount, spark: SparkSession, view: str
) -> None:
    readers = get_path_readers(spark) | ({"pandas": read_pandas} if view == "t@hive" else {})
    for reader, read in readers.items():
        assert read_rows(read, renamed_column_mount / "db" / view, "person") == sort_rows(ALL_ROWS), reader
        assert sorted(read(renamed_column_mount / "db" / view / "loc=beijing")["id"].to_pylist()) == [1, 4, 4], reader
        assert read_rows(read, renamed_column_mount / "db" / view.replace("t", "t@before", 1)) == sort_rows(ALL_ROWS), (
            reader
        )


@pytest.mark.parametrize("view", ["t", "t@hive"])
def test_a_hive_external_table_finds_the_partitions(
    renamed_column_mount: Mount, spark: SparkSession, view: str
) -> None:
    spark.sql(
        "create external table external (id int, person string, ts timestamp) partitioned by (loc string, ts_year int) "
        f"stored as parquet location '{renamed_column_mount / 'db' / view}'"
    )
    try:
        spark.sql("msck repair table external")
        assert query_sorted_rows(spark, "select id, person, loc, unix_seconds(ts) from external") == sort_rows(ALL_ROWS)
        assert query_sorted_rows(spark, "select id from external where loc = 'beijing'") == [(1,), (4,), (4,)]
    finally:
        spark.sql("drop table external")


@pytest.mark.parametrize("view", ["t", "t@hive", "t@stored", "t@stored@hive", "t@spec0", "t@before@spec3@hive"])
def test_no_directory_returns_partial_rows_without_an_error(
    renamed_column_mount: Mount, spark: SparkSession, view: str
) -> None:
    root = renamed_column_mount / "db" / view
    directories = {parent for file in list_data_files(root) for parent in file.parents if parent.is_relative_to(root)}
    assert len(read_sorted_rows(root, "id")) == len(ALL_ROWS)
    for directory in sorted(directories):
        expected = [row[0] for row in read_sorted_rows(directory, "id")]
        for reader, read in (get_path_readers(spark) | {"pandas": read_pandas}).items():
            may_fail = "@stored" in view or (reader == "pandas" and "@hive" not in view)
            actual = try_read_ids(read, directory)
            assert actual == expected or (actual is None and may_fail), f"{reader} in {directory}"


SPECIAL_VALUES = [
    None,
    "null",
    "NULL",
    "__HIVE_DEFAULT_PARTITION__",
    "11/12/13",
    "a b+c",
    "50%",
    "%41",
    "k=v",
    "地",
    "_x",
    "..",
]


@pytest.mark.parametrize("view", ["t", "t@hive"])
def test_special_values_round_trip_through_directory_names(mnt: Mount, spark: SparkSession, view: str) -> None:
    mnt.ctl("db", "create table t (id int, s string) partitioned by (s)")
    mnt.write_file("db/t/a.csv", "id,s\n" + "".join(f"{i},{value or ''}\n" for i, value in enumerate(SPECIAL_VALUES)))
    for reader, read in get_path_readers(spark).items():
        actual = {row["id"]: row["s"] for row in read(mnt / "db" / view).to_pylist()}
        expected = SPECIAL_VALUES
        if reader in ("pyarrow", "polars"):  # They decode a value before comparing it with Hive's null.
            expected = [None if value == "__HIVE_DEFAULT_PARTITION__" else value for value in SPECIAL_VALUES]
        assert actual == dict(enumerate(expected)), reader


def test_filters_find_a_string_that_looks_like_a_time(mnt: Mount, spark: SparkSession) -> None:
    value = "2024-10-24 10:02:04"
    mnt.ctl("db", "create table t (id int, s string) partitioned by (s)")
    mnt.write_file("db/t/a.csv", f"id,s\n1,{value}\n2,2024-10-24 10:02:05\n")
    table = mnt / "db/t"
    assert query_sorted_rows(spark, f"select id from parquet.`{table}` where s = '{value}'") == [(1,)]
    query = f"select id from read_parquet('{table}/**/*.parquet', hive_partitioning=true) where s = '{value}'"
    assert connect_duckdb().execute(query).fetchall() == [(1,)]
    assert ds.dataset(table, partitioning="hive").to_table(filter=ds.field("s") == value)["id"].to_pylist() == [1]
    assert pl.scan_parquet(table).filter(pl.col("s") == value).collect()["id"].to_list() == [1]


def test_filters_find_a_timestamp_key(mnt: Mount, spark: SparkSession) -> None:
    value = datetime(2024, 10, 24, 10, 2, 4, 120000, tzinfo=UTC)
    mnt.ctl("db", "create table t (id int, ts timestamp) partitioned by (ts)")
    mnt.write_file("db/t/a.csv", f"id,ts\n1,{value.isoformat()}\n2,2024-10-24 10:02:05\n")
    table = mnt / "db/t"
    assert query_sorted_rows(spark, f"select id from parquet.`{table}` where ts = timestamp'{value}'") == [(1,)]
    query = (
        f"select id from read_parquet('{table}/**/*.parquet', hive_partitioning=true) where ts = timestamptz '{value}'"
    )
    assert connect_duckdb().execute(query).fetchall() == [(1,)]
    assert pl.scan_parquet(table).filter(pl.col("ts") == value).collect()["id"].to_list() == [1]


@pytest.mark.parametrize("missing_pattern", ["data/loc=a", "data/*.parquet", "metadata/*-m0.avro"])
def test_missing_files_fail_every_reader(
    mnt: Mount, warehouse: Path, spark: SparkSession, missing_pattern: str
) -> None:
    mnt.ctl("db", "create table t (id int, loc string, n int)")
    mnt.write_file("db/t/a.csv", "id,loc,n\n1,a,1\n2,a,2\n")
    mnt.ctl("db/t", "add loc; add n")
    mnt.write_file("db/t/b.csv", "id,loc,n\n3,a,1\n4,b,1\n")
    mnt.stop()
    shutil.rmtree(mnt.cache_dir)
    missing_file = min((warehouse / "db/t").glob(missing_pattern))
    missing_file.rename(warehouse / "lost")
    mnt.start()
    for view in "t", "t@hive":
        for reader, read in (get_path_readers(spark) | {"pandas": read_pandas}).items():
            assert try_read_ids(read, mnt / "db" / view) is None, f"{reader} in {view}"
    assert missing_file.name in mnt.read_log()

    (warehouse / "lost").rename(missing_file)
    for reader, read in get_path_readers(spark).items():
        assert sorted(read(mnt / "db/t")["id"].to_pylist()) == [1, 2, 3, 4], reader


def test_a_file_larger_than_the_cache_fails_every_reader(mount: Mounter, warehouse: Path, spark: SparkSession) -> None:
    small_cache_mount = mount(warehouse, "--cache-size", "1MiB")
    (small_cache_mount / "db").mkdir()
    small_cache_mount.ctl("db", "create table t (id int, noise string) partitioned by (truncate(1000000, id))")
    small_cache_mount.write_file("db/t/a.csv", "id,noise\n" + "".join(f"{i},{hash(str(i))}\n" for i in range(200000)))
    small_cache_mount.ctl("db/t", "alter column id type bigint")
    small_cache_mount.write_file("db/t/b.csv", "id,noise\n-1,x\n0,y\n")
    for reader, read in get_path_readers(spark).items():
        assert try_read_ids(read, small_cache_mount / "db/t") is None, reader
    assert "--cache-size" in small_cache_mount.read_log()


def test_files_contain_the_exact_values_of_ambiguous_directory_names(mnt: Mount, spark: SparkSession) -> None:
    mnt.ctl("db", "create table t (id int, s string) partitioned by (s)")
    mnt.write_file("db/t/a.csv", "id,s\n1,001\n2,1\n")
    table = mnt / "db/t"
    expected = [(1, "001"), (2, "1")]
    assert sort_rows(spark.read.schema("id int, s string").parquet(str(table)).collect()) == expected
    query = f"from read_parquet('{table}/**/*.parquet', hive_partitioning=true, hive_types={{'s': 'varchar'}})"
    assert sort_rows(connect_duckdb().execute(query).fetchall()) == expected
    mnt.write_file("db/t/b.csv", 'id,s\n3,""\n')
    assert try_read_ids(get_path_readers(spark)["spark"], table) in (None, [1, 2, 3])
    rows = spark.read.option("recursiveFileLookup", "true").parquet(str(table)).collect()
    assert sort_rows(rows) == [*expected, (3, "")]
