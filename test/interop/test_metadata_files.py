"""Old metadata files, and tables that two catalogs or a newer engine have written."""

import os
import time
from pathlib import Path

import pyarrow as pa
import pytest
from py4j.protocol import Py4JJavaError
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.table import StaticTable
from pyspark.sql import SparkSession

from harness.mounts import Mount, Mounter, run_icefs
from harness.readers import read_duckdb, read_sorted_rows
from harness.spark import add_catalog, query_sorted_rows

MIN_METADATA_LOG_CLAUSE = "tblproperties ('icefs.metadata.previous-versions-max-bytes'='1')"


def insert_ids(mnt: Mount, ids: range) -> None:
    for value in ids:
        mnt.write_file(f"db/t/{value}.csv", f"id\n{value}\n")


def make_id_rows(ids: range) -> list[tuple[int]]:
    return [(value,) for value in ids]


def backdate_files(directory: Path) -> list[Path]:
    """Makes every file in directory a week old, and returns their paths."""
    paths = sorted(path for path in directory.rglob("*") if path.is_file())
    for path in paths:
        os.utime(path, (time.time() - 7 * 86400,) * 2)
    return paths


def assert_deletions_refused(mnt: Mount, warehouse: Path, cause: str) -> None:
    paths = backdate_files(warehouse)
    assert cause in run_icefs("ctl", mnt / "db", "drop table t purge", check=False).stderr
    for statement in ("remove orphans", "expire older than 0s"):
        with pytest.raises(OSError, match=r"not (permitted|supported)"):
            mnt.write_file("db/t/.ctl", statement + "\n")
    assert backdate_files(warehouse) == paths


def test_stale_spark_commit_conflicts_with_a_tombstone(
    spark: SparkSession, catalog: str, mnt: Mount, warehouse: Path
) -> None:
    mnt.ctl("db", f"create table t (id int) {MIN_METADATA_LOG_CLAUSE}")
    spark.sql(f"insert into {catalog}.db.t values (0)")
    iceberg = spark._jvm.org.apache.iceberg
    table = iceberg.spark.Spark3Util.loadIcebergTable(spark._jsparkSession, f"{catalog}.db.t")
    base = table.operations().current()
    planned = iceberg.TableMetadata.buildFrom(base).setProperties({"writer": "slow"}).build()

    insert_ids(mnt, range(1, 9))
    mnt.ctl("db/t", "expire older than 0s")
    assert (warehouse / "db/t/metadata/v3.metadata.json").stat().st_size == 0
    with pytest.raises(Py4JJavaError, match="CommitFailedException"):
        table.operations().commit(base, planned)

    # The same Java table object probes later version numbers, past the tombstones.
    table.updateProperties().set("writer", "retried").commit()
    spark.sql(f"insert into {catalog}.db.t values (9)")
    insert_ids(mnt, range(10, 11))
    assert "retried" in (mnt / "db/t/.meta/metadata.json").read_text()
    assert (
        query_sorted_rows(spark, f"select id from {catalog}.db.t")
        == read_sorted_rows(mnt / "db/t", "id")
        == make_id_rows(range(11))
    )
    for rows in (StaticTable.from_metadata(str(warehouse / "db/t")).scan().to_arrow(), read_duckdb(mnt / "db/t")):
        assert sorted(rows["id"].to_pylist()) == list(range(11))


def test_expire_deletes_the_metadata_files_of_a_spark_table(
    spark: SparkSession, catalog: str, mnt: Mount, warehouse: Path
) -> None:
    spark.sql(f"create table {catalog}.db.t (id int) using iceberg")
    insert_ids(mnt, range(5))
    mnt.ctl("db/t", "expire older than 0s")
    retained_names = [
        path.name for path in sorted(warehouse.glob("db/t/metadata/v*.metadata.json")) if path.stat().st_size
    ]
    assert retained_names == ["v6.metadata.json", "v7.metadata.json"]
    spark.sql(f"insert into {catalog}.db.t values (5)")
    assert query_sorted_rows(spark, f"select id from {catalog}.db.t") == make_id_rows(range(6))


def test_pyiceberg_and_icefs_alternate_with_a_bounded_metadata_log(
    mount: Mounter, warehouse: Path, tmp_path: Path
) -> None:
    mnt = mount(warehouse, "--catalog", f"sqlite:{tmp_path}/db", "--property=catalog-name=c", "--refresh", "0s")
    (mnt / "db").mkdir()
    mnt.ctl("db", f"create table t (id long) {MIN_METADATA_LOG_CLAUSE}")
    table = SqlCatalog("c", uri=f"sqlite:///{tmp_path}/db").load_table("db.t")
    insert_ids(mnt, range(8))
    table.refresh().append(pa.table({"id": [8]}))
    insert_ids(mnt, range(9, 10))
    assert len(list(warehouse.rglob("*.metadata.json"))) == 5
    assert sorted(table.refresh().scan().to_arrow()["id"].to_pylist()) == list(range(10))


@pytest.mark.parametrize("committer", ["jdbc", "hadoop"])
def test_table_in_two_catalogs_is_refused_in_the_stale_one(
    spark: SparkSession, catalog: str, mnt: Mount, mount: Mounter, warehouse: Path, tmp_path: Path, committer: str
) -> None:
    jdbc_catalog = add_catalog(spark, {"type": "jdbc", "uri": f"jdbc:sqlite:{tmp_path}/db", "warehouse": str(tmp_path)})
    mnt.ctl("db", "create table t (id int)")
    insert_ids(mnt, range(1))
    spark.sql(f"create namespace {jdbc_catalog}.db")
    registered_file = max(warehouse.glob("db/t/metadata/v*.metadata.json"))
    spark.sql(f"call {jdbc_catalog}.system.register_table('db.t', '{registered_file}')")
    current_catalog = jdbc_catalog if committer == "jdbc" else catalog
    spark.sql(f"insert into {current_catalog}.db.t values (1)")

    if committer == "jdbc":
        assert_deletions_refused(mnt, warehouse, "commits in another catalog")
        with pytest.raises(PermissionError):
            read_sorted_rows(mnt / "db/t", "id")
        with pytest.raises(PermissionError):
            insert_ids(mnt, range(2, 3))
    else:
        stale_mount = mount(warehouse, "--catalog", f"sqlite:{tmp_path}/db", f"--property=catalog-name={jdbc_catalog}")
        assert_deletions_refused(stale_mount, warehouse, "commits in another catalog")
    assert query_sorted_rows(spark, f"select id from {current_catalog}.db.t") == make_id_rows(range(2))


def test_format_v4_is_unsupported_and_keeps_its_files(spark: SparkSession, mnt: Mount, warehouse: Path) -> None:
    catalog = add_catalog(spark, {"type": "hadoop", "warehouse": f"file://{warehouse}"})  # v4 requires a scheme
    spark.sql(f"create table {catalog}.db.t (id int) using iceberg tblproperties ('format-version'='4')")
    spark.sql(f"insert into {catalog}.db.t values (0)")
    assert_deletions_refused(mnt, warehouse, "unsupported metadata")
    assert query_sorted_rows(spark, f"select id from {catalog}.db.t") == make_id_rows(range(1))
