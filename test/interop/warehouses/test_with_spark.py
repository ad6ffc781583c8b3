"""Spark and icefs write to one table, alternately and concurrently."""

import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest
from pyspark.sql import SparkSession

from harness import sort_rows
from harness.mounts import Mount, Mounter
from harness.readers import read_sorted_rows
from harness.spark import add_catalog, query_sorted_rows
from harness.walkthrough import COLUMNS, STEPS, Row
from warehouses.setups import WarehouseSetup, make_unique_name

SPARK_SETUPS = ["hadoop_hdfs", "hive_hdfs", "rest_s3", "postgres_local", "sqlite_local"]


def create_shared_namespace(
    spark: SparkSession, mounter: Mounter, setup: WarehouseSetup, refresh: str = "0s"
) -> tuple[Mount, str, str]:
    """Returns a mount, a new namespace in it, and Spark's name for that namespace."""
    catalog, namespace = add_catalog(spark, setup.spark_properties), make_unique_name("db")
    # In a SQL database, Spark's name for a catalog is part of every key.
    mnt = setup.with_properties({"catalog-name": catalog}).start_mount(mounter, refresh)
    (mnt / namespace).mkdir()
    return mnt, namespace, f"{catalog}.{namespace}"


@pytest.mark.parametrize("setup", SPARK_SETUPS, indirect=True)
@pytest.mark.parametrize(("format_version", "spark_starts"), [(1, True), (2, False)])
def test_walkthrough_with_alternating_writers(
    spark: SparkSession, mount: Mounter, setup: WarehouseSetup, format_version: int, spark_starts: bool
) -> None:
    mnt, namespace, spark_namespace = create_shared_namespace(spark, mount, setup)
    directory, table = f"{namespace}/mytbl", f"{spark_namespace}.mytbl"
    rows: list[Row] = []

    def assert_rows_in_both() -> None:
        expected = sort_rows(row[:3] for row in rows)
        assert read_sorted_rows(mnt / directory, "id", "name", "loc") == expected
        assert query_sorted_rows(spark, f"select id, name, loc from {table}") == expected

    definition = f"({COLUMNS}) using iceberg tblproperties ('format-version'='{format_version}')"
    if spark_starts:
        spark.sql(f"create table {table} {definition}")
    else:
        mnt.ctl(namespace, f"create table mytbl {definition}")
    # Each engine inserts under a spec that it has set, and then under a spec that the other has set.
    for index, step in enumerate(STEPS):
        spark_inserts = (index % 2 == 0) != spark_starts
        if spark_inserts:
            spark.sql(f"insert into {table} values {step.format_sql_values()}")
        else:
            mnt.write_file(f"{directory}/{index}.csv", step.format_csv())
        rows += step.rows
        assert_rows_in_both()
        if step.spec_change:
            action, field = step.spec_change
            if spark_inserts == (index < 2):
                mnt.ctl(directory, f"{action} {field}")
            else:
                spark.sql(f"alter table {table} {action} partition field {field}")
            assert_rows_in_both()

    ids_by_partition: dict[str, list[tuple[object, ...]]] = {}
    for row in sorted(rows):
        year = datetime.fromtimestamp(row.epoch_seconds, UTC).year
        ids_by_partition.setdefault(f"loc={row.loc}/ts_year={year}", []).append((row.id,))
    root = mnt / directory
    assert {
        str(leaf.relative_to(root)): read_sorted_rows(leaf, "id") for leaf in root.glob("loc=*/*")
    } == ids_by_partition
    assert read_sorted_rows(mnt / f"{directory}@stored/unpartitioned", "id") == [(1,), (2,), (3,), (5,)]


@pytest.mark.parametrize("setup", SPARK_SETUPS, indirect=True)
def test_dynamic_overwrite_with_alternating_writers(spark: SparkSession, mount: Mounter, setup: WarehouseSetup) -> None:
    mnt, namespace, spark_namespace = create_shared_namespace(spark, mount, setup)
    directory, table = f"{namespace}/people", f"{spark_namespace}.people"

    def assert_rows_in_both(*rows: tuple[object, ...]) -> None:
        assert read_sorted_rows(mnt / directory, "id", "name", "age", "year") == list(rows)
        assert query_sorted_rows(spark, f"select * from {table}") == list(rows)

    mnt.ctl(namespace, "create table people (id string, name string, age int, year string) partitioned by (year)")
    spark.sql(f"insert into {table} values ('001', '张三', 21, '2018'), ('002', '李四', 18, '2017')")
    assert_rows_in_both(("001", "张三", 21, "2018"), ("002", "李四", 18, "2017"))
    mnt.write_file(f"{directory}/.overwrite/new.csv", "year,id,name,age\n2018,011,Sam,21\n")
    assert_rows_in_both(("002", "李四", 18, "2017"), ("011", "Sam", 21, "2018"))
    spark.sql("select '012' id, 'Ann' name, 30 age, '2017' year").writeTo(table).overwritePartitions()
    assert_rows_in_both(("011", "Sam", 21, "2018"), ("012", "Ann", 30, "2017"))

    mnt.write_file(f"{directory}/odd.csv", "id,name,age,year\n013,Bo,1,a b/c:地%+\n")
    for statement in ("drop column name", "compact", "expire older than 0s"):
        mnt.ctl(directory, statement)
    assert query_sorted_rows(spark, f"select * from {table} where age = 1") == [("013", 1, "a b/c:地%+")]
    mnt.ctl(namespace, "drop table people purge")
    assert query_sorted_rows(spark, f"show tables in {spark_namespace}") == []


@pytest.mark.parametrize("setup", ["hadoop_hdfs", "hive_hdfs", "rest_s3"], indirect=True)
def test_spark_commit_is_visible_after_the_refresh_interval(
    spark: SparkSession, mount: Mounter, setup: WarehouseSetup
) -> None:
    mnt, namespace, spark_namespace = create_shared_namespace(spark, mount, setup, refresh="1s")
    mnt.ctl(namespace, "create table t (id int)")
    assert read_sorted_rows(mnt / namespace / "t", "id") == []
    spark.sql(f"insert into {spark_namespace}.t values (1)")
    time.sleep(1.1)
    assert read_sorted_rows(mnt / namespace / "t", "id") == [(1,)]


@pytest.mark.parametrize("setup", ["hadoop_hdfs", "hive_hdfs"], indirect=True)
def test_three_mounts_and_spark_make_400_commits(spark: SparkSession, mount: Mounter, setup: WarehouseSetup) -> None:
    first_mount, namespace, spark_namespace = create_shared_namespace(spark, mount, setup)
    table = f"{spark_namespace}.t"
    # Spark's default of four retries is too low with three concurrent writers.
    first_mount.ctl(namespace, "create table t (id int) tblproperties ('commit.retry.num-retries'='30')")
    mounts = [first_mount, setup.start_mount(mount), setup.start_mount(mount)]
    barrier = threading.Barrier(4)

    def insert_rows(writer_index: int) -> None:
        jitter = random.Random(writer_index)
        try:
            # Each round has ten commits: three by each mount, and one by Spark, whose commits take far longer.
            for first_id in range(3 * writer_index, 400, 10):
                # Without the barrier, the mounts would finish before Spark had made a tenth of its commits.
                barrier.wait()
                if writer_index == len(mounts):
                    spark.sql(f"insert into {table} values ({first_id})")
                    continue
                for row_id in range(first_id, first_id + 3):
                    time.sleep(jitter.choice([0, jitter.uniform(0, 0.2)]))
                    mounts[writer_index].write_file(f"{namespace}/t/{row_id}.csv", f"id\n{row_id}\n")
        except threading.BrokenBarrierError:
            return
        except BaseException:
            barrier.abort()
            raise

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(insert_rows, range(4)))
    expected = [(row_id,) for row_id in range(400)]
    assert query_sorted_rows(spark, f"select id from {table}") == expected
    assert query_sorted_rows(spark, f"select count(*) from {table}.snapshots") == [(400,)]
    assert read_sorted_rows(first_mount / namespace / "t", "id") == expected
