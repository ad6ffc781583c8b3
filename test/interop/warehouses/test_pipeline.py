"""Upserts, deletes, branches and renames work in each catalog, and Spark reads their result."""

import pytest
from pyspark.sql import SparkSession

from harness.mounts import Mounter, run_icefs
from harness.spark import add_catalog, query_sorted_rows
from warehouses.setups import WarehouseSetup, create_table


@pytest.mark.parametrize(
    ("setup", "format_version"), [("rest_s3", 2), ("rest_s3", 3), ("hive_hdfs", 2)], indirect=["setup"]
)
def test_spark_reads_a_published_branch_after_a_rename(
    spark: SparkSession, mount: Mounter, setup: WarehouseSetup, format_version: int
) -> None:
    mnt, catalog = setup.start_mount(mount), add_catalog(spark, setup.spark_properties)
    table = create_table(mnt, "(id int primary key, loc string, qty int) partitioned by (loc)")
    modes = "write.merge.mode=merge-on-read, write.delete.mode=merge-on-read"
    mnt.ctl(table, f"set format-version={format_version}, {modes}\nwrite ordered by qty desc")
    mnt.write_file(f"{table}/first.csv", "id,loc,qty\n1,a,1\n2,a,2\n3,a,3\n4,b,4\n")
    mnt.ctl(table, "create branch audit")
    mnt.write_file(f"{table}@audit/.upsert/second.csv", "id,loc\n1,b\n5,c\n")
    mnt.ctl(f"{table}@audit", "delete where qty = 2")
    name, expected = f"{catalog}.{table.replace('/', '.')}", [(1, "b", 1), (3, "a", 3), (4, "b", 4), (5, "c", None)]
    assert query_sorted_rows(spark, f"select * from {name}.branch_audit") == expected
    assert query_sorted_rows(spark, f"select count(*), sum(id) from {name}") == [(4, 10)]

    mnt.ctl(table, "fast-forward audit\ndrop branch audit\ncompact")
    (mnt / table).rename(mnt / f"{table}2")
    mnt.ctl(table.removesuffix("/t"), "create table t (id int)")
    mnt.write_file(f"{table}/first.csv", "id\n9\n")
    purge = run_icefs("ctl", (mnt / table).parent, "drop table t purge", check=False)
    if setup.catalog.startswith("http"):  # This server gives the new table the directory of the renamed one.
        assert purge.returncode == 1 and ".t2 needs" in purge.stderr
    else:
        assert purge.returncode == 0, purge.stderr
    assert query_sorted_rows(spark, f"select * from {name}2") == expected
    assert (mnt / f"{table}2/first.csv").exists()
