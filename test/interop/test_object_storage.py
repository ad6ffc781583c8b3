"""With write.object-storage.enabled, icefs puts each file where Java's location provider would."""

from pathlib import Path

import pytest
from pyspark.sql import SparkSession

from harness.mounts import Mount
from harness.readers import read_sorted_rows
from harness.spark import query_sorted_rows


def assert_locations_match_java(spark: SparkSession, table: str) -> None:
    jvm = spark._jvm
    java_table = jvm.org.apache.iceberg.spark.Spark3Util.loadIcebergTable(spark._jsparkSession, table)
    tasks = list(
        jvm.org.apache.iceberg.relocated.com.google.common.collect.Lists.newArrayList(java_table.newScan().planFiles())
    )
    assert tasks
    for task in tasks:
        location = task.file().location()
        name = location[-len("00000000-0000-0000-0000-000000000000-00001.parquet") :]
        provider = java_table.locationProvider()
        if task.spec().isUnpartitioned():
            assert location == provider.newDataLocation(name)
        else:
            assert location == provider.newDataLocation(task.spec(), task.file().partition(), name)


@pytest.mark.parametrize("has_partition_paths", ["true", "false"])
@pytest.mark.parametrize("is_outside", [False, True])
def test_file_locations_match_java_and_maintenance_finds_them(
    spark: SparkSession, catalog: str, mnt: Mount, tmp_path: Path, has_partition_paths: str, is_outside: bool
) -> None:
    table, location = f"{catalog}.db.t", Path(mnt.warehouse) / "db/t"
    data_directory = tmp_path if is_outside else location / "data"
    mnt.ctl("db", "create table t (id int, s string, k binary)")
    mnt.ctl(
        "db/t", f"set write.object-storage.enabled=true, write.object-storage.partitioned-paths={has_partition_paths}"
    )
    if is_outside:
        mnt.ctl("db/t", f"set write.data.path={tmp_path}/")
    mnt.write_file("db/t/1.csv", "id,s,k\n1,a b/地,fffe\n")
    mnt.ctl("db/t", "add s; add k")
    mnt.write_file("db/t/2.csv", "id,s,k\n2,a b/地,fffe\n3,,00\n4,x,\n")
    assert_locations_match_java(spark, table)

    for statement in ("compact", "delete k=00", "expire older than 0s"):
        mnt.ctl("db/t", statement)
    assert_locations_match_java(spark, table)
    assert len(list(data_directory.rglob("*.parquet"))) == 2
    spark.sql(f"insert into {table} values (5, 'x', X'fffe')")
    orphan = location / "data/0000/0000/0000/00000000/orphan.parquet"
    orphan.parent.mkdir(parents=True, exist_ok=True)
    orphan.touch()
    mnt.ctl("db/t", "remove orphans older than 0s")
    assert not orphan.exists()
    assert (
        read_sorted_rows(mnt / "db/t", "id")
        == query_sorted_rows(spark, f"select id from {table}")
        == [(1,), (2,), (4,), (5,)]
    )
    assert read_sorted_rows(mnt / "db/t/k=fffe", "id") == query_sorted_rows(
        spark, f"select id from {table} where k = X'fffe'"
    )

    mnt.ctl("db", "drop table t purge")
    assert list(data_directory.rglob("*.parquet")) == []
