"""The README's walk-throughs, run by icefs and by Spark, and read by the other and by PyIceberg."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import pytest
from pyiceberg.table import StaticTable
from pyspark.sql import SparkSession

from harness import sort_rows
from harness.metadata import find_latest_metadata_file, read_table_definition
from harness.mounts import Mount, Mounter
from harness.readers import list_data_files, read_file
from harness.spark import add_catalog, query_sorted_rows
from harness.walkthrough import COLUMNS, STEPS

ROWS = sort_rows(row for step in STEPS for row in step.rows)
START_OF_2021 = 1609459200


class TablePair(NamedTuple):
    """The tables db.ours and db.sparks, after the same steps."""

    mount: Mount
    warehouse: Path
    catalog: str
    format_version: int


@pytest.fixture(scope="module", params=[1, 2], ids=["v1", "v2"])
def table_pair(
    request: pytest.FixtureRequest, spark: SparkSession, module_mount: Mounter, tmp_path_factory: pytest.TempPathFactory
) -> TablePair:
    warehouse = tmp_path_factory.mktemp("warehouse")
    catalog = add_catalog(spark, {"type": "hadoop", "warehouse": str(warehouse)})
    mount = module_mount(warehouse, "--refresh", "0s")
    (mount / "db").mkdir()
    definition = f"({COLUMNS}) using iceberg tblproperties ('format-version'='{request.param}')"
    mount.ctl("db", f"create table ours {definition}")
    spark.sql(f"create table {catalog}.db.sparks {definition}")
    for index, step in enumerate(STEPS):
        mount.write_file(f"db/ours/{index}.csv", step.format_csv())
        spark.sql(f"insert into {catalog}.db.sparks values {step.format_sql_values()}")
        if step.spec_change:
            action, field = step.spec_change
            mount.ctl("db/ours", f"{action} {field}")
            spark.sql(f"alter table {catalog}.db.sparks {action} partition field {field}")
    return TablePair(mount, warehouse, catalog, request.param)


def generate_filters() -> Iterator[tuple[str, list[tuple[object, ...]]]]:
    """Yields conditions that Spark and PyIceberg both support, each with its matching rows."""
    yield "true", ROWS
    yield "loc = 'beijing'", [row for row in ROWS if row[2] == "beijing"]
    yield "loc is null", []
    yield "id > 4", [row for row in ROWS if row[0] > 4]
    yield "ts >= '2021-01-01T00:00:00+00:00'", [row for row in ROWS if row[3] >= START_OF_2021]
    yield "loc = 'beijing' and ts < '2021-01-01T00:00:00+00:00'", [ROWS[0]]


def test_spark_reads_icefs_rows(spark: SparkSession, table_pair: TablePair) -> None:
    for condition, rows in generate_filters():
        query = f"select id, name, loc, unix_seconds(ts) from {table_pair.catalog}.db.ours where {condition}"
        assert query_sorted_rows(spark, query) == rows, condition


def test_pyiceberg_reads_icefs_rows(table_pair: TablePair) -> None:
    table = StaticTable.from_metadata(str(find_latest_metadata_file(table_pair.warehouse / "db/ours")))
    for condition, rows in generate_filters():
        actual = table.scan(row_filter=condition).to_arrow().to_pylist()
        assert sort_rows((r["id"], r["name"], r["loc"], int(r["ts"].timestamp())) for r in actual) == rows, condition


def test_schemas_and_specs_match_spark(table_pair: TablePair) -> None:
    assert read_table_definition(table_pair.warehouse / "db/ours") == read_table_definition(
        table_pair.warehouse / "db/sparks"
    )


def test_partition_values_and_directories_match_spark(spark: SparkSession, table_pair: TablePair) -> None:
    def query_partitions(table: str) -> list[tuple[object, ...]]:
        directory = f"regexp_extract(file_path, '/{table}/(data.*)/', 1)"
        files_table = f"{table_pair.catalog}.db.{table}.files"
        return query_sorted_rows(
            spark, f"select spec_id, to_json(partition), {directory}, sum(record_count) from {files_table} group by all"
        )

    icefs_partitions, spark_partitions = query_partitions("ours"), query_partitions("sparks")
    if table_pair.format_version == 1:
        # With only void fields in the spec, Spark writes directly into data/. icefs adds a level for each field.
        assert (icefs_partitions.pop(), spark_partitions.pop()) == (
            (4, "{}", "data/loc=null/ts_year=null", 2),
            (4, "{}", "data", 2),
        )
    assert icefs_partitions == spark_partitions
    assert len(icefs_partitions) == 7


def read_ids_by_directory(directory: Path) -> dict[str, list[int]]:
    """Returns the sorted ids in each directory that has files."""
    ids_by_directory: dict[str, list[int]] = {}
    for path in list_data_files(directory):
        ids_by_directory.setdefault(str(path.parent.relative_to(directory)), []).extend(
            read_file(path)["id"].to_pylist()
        )
    return {leaf: sorted(ids) for leaf, ids in ids_by_directory.items()}


@pytest.mark.parametrize("table", ["ours", "sparks"])
def test_both_tables_mount_as_the_same_trees(table_pair: TablePair, table: str) -> None:
    assert read_ids_by_directory(table_pair.mount / f"db/{table}") == {
        "loc=beijing/ts_year=2020": [1],
        "loc=beijing/ts_year=2021": [4, 4],
        "loc=hangzhou/ts_year=2020": [5, 5],
        "loc=shandong/ts_year=2021": [2, 2],
        "loc=shanghai/ts_year=2020": [3],
        "loc=tianjin/ts_year=2019": [6, 6],
    }
    assert read_ids_by_directory(table_pair.mount / f"db/{table}@stored") == {
        "loc=beijing/ts_year=2021": [4],
        "loc=hangzhou": [5],
        "loc=shandong": [2],
        "loc=tianjin/ts_year=2019": [6],
        "ts_year=2019": [6],
        "ts_year=2021": [4],
        "unpartitioned": [1, 2, 3, 5],
    }


@pytest.mark.parametrize("format_version", [1, 2])
def test_dynamic_overwrite_matches_spark(
    spark: SparkSession, catalog: str, mnt: Mount, warehouse: Path, format_version: int
) -> None:
    definition = "(id string, name string, age int, year string) using iceberg partitioned by (year)"
    definition += f" tblproperties ('format-version'='{format_version}')"
    mnt.ctl("db", f"create table ours {definition}")
    mnt.write_file("db/ours/old.csv", "id,name,age,year\n001,张三,21,2018\n002,李四,18,2017\n")
    mnt.write_file("db/ours/.overwrite/new.csv", "year,id,name,age\n2018,011,Sam,21\n")
    spark.sql(f"create table {catalog}.db.sparks {definition}")
    spark.sql(f"insert into {catalog}.db.sparks values ('001', '张三', 21, '2018'), ('002', '李四', 18, '2017')")
    spark.sql("select '011' id, 'Sam' name, 21 age, '2018' year").writeTo(f"{catalog}.db.sparks").overwritePartitions()

    rows = [("002", "李四", 18, "2017"), ("011", "Sam", 21, "2018")]
    for table in ["ours", "sparks"]:
        assert query_sorted_rows(spark, f"select * from {catalog}.db.{table}") == rows
        assert query_sorted_rows(spark, f"select * from {catalog}.db.{table} where year = '2018'") == rows[1:]
        assert query_sorted_rows(spark, f"select operation from {catalog}.db.{table}.snapshots") == [
            ("append",),
            ("overwrite",),
        ]
        assert (mnt / f"db/{table}/year=2018/.rows.csv").read_text() == "id,name,age,year\n011,Sam,21,2018\n"
    pyiceberg_table = StaticTable.from_metadata(str(find_latest_metadata_file(warehouse / "db/ours")))
    assert sort_rows(row.values() for row in pyiceberg_table.scan().to_arrow().to_pylist()) == rows
    assert pyiceberg_table.scan(row_filter="year = '2018'").to_arrow()["id"].to_pylist() == ["011"]
