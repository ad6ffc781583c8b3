"""Maintenance and the load history on tables that Spark writes concurrently."""

import itertools
import os
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from pyspark.sql import SparkSession

from harness.mounts import Mount, Mounter
from harness.readers import path_exists
from harness.spark import query_sorted_rows

CITY_VALUES = ["a:b", "x/y z", "50%25", "北京"]


def format_csv(ids: range) -> str:
    return "id,loc\n" + "".join(f"{i},{CITY_VALUES[i % 4]}\n" for i in ids)


def create_table(spark: SparkSession, table: str, columns: str, format_version: int, mode: str, spec: str = "") -> None:
    modes = "".join(f", 'write.{statement}.mode'='{mode}'" for statement in ("delete", "update"))
    spark.sql(
        f"create table {table} ({columns}) using iceberg {spec} "
        f"tblproperties ('format-version'='{format_version}', 'commit.retry.num-retries'='50'{modes})"
    )


def backdate_files(directory: Path) -> None:
    modification_time = time.time() - 7 * 86400
    for path in directory.rglob("*"):
        os.utime(path, (modification_time, modification_time))


@pytest.mark.parametrize("format_version", [2, 3])
def test_spark_reads_every_retained_snapshot_after_concurrent_maintenance(
    spark: SparkSession, catalog: str, warehouse: Path, mnt: Mount, format_version: int
) -> None:
    table = f"{catalog}.db.t"
    create_table(spark, table, "id int, loc string", format_version, "merge-on-read")
    mnt.write_file("db/t/0.csv", format_csv(range(40)))
    mnt.ctl("db/t", "add loc")
    mnt.write_file("db/t/1.csv", format_csv(range(40, 80)))
    # One statement over several files, so that its deletion vectors share a Puffin file.
    spark.sql(f"delete from {table} where id % 10 = 9")
    mnt.ctl("db/t", "tag before")
    spark.sql(f"alter table {table} create branch side")
    spark.sql(f"insert into {table}.branch_side values (-1, 'a:b')")
    spark.sql(f"call {catalog}.system.compute_table_stats('db.t')")
    lineage_columns = "id, _row_id, _last_updated_sequence_number" if format_version == 3 else "id"
    initial_lineage = query_sorted_rows(spark, f"select {lineage_columns} from {table}")
    initial_ids = {i for i in range(80) if i % 10 != 9}

    load_start_ids = itertools.count(100, 4)
    deleted_ids = range(0, 80, 21)

    def insert_rows(delay_seconds: float) -> None:
        for start in itertools.islice(load_start_ids, 3):
            mnt.write_file(f"db/t/{start}.csv", format_csv(range(start, start + 4)))
            time.sleep(delay_seconds / 2)

    def run_maintenance(delay_seconds: float) -> None:
        time.sleep(delay_seconds)
        # The six retained snapshots include the base snapshot of Spark's statement.
        for statement in ("compact", "expire older than 0s keep 6", "remove orphans older than 0s"):
            mnt.ctl("db/t", statement)

    # The delays start the maintenance at different stages of Spark's statement.
    for deleted_id, delay_seconds in zip(deleted_ids, (0, 0.2, 0.4, 0.8), strict=True):
        delete_statement = f"delete from {table} where id + 0 = {deleted_id}"
        with ThreadPoolExecutor(3) as pool:
            futures = [pool.submit(insert_rows, delay_seconds), pool.submit(run_maintenance, delay_seconds)]
            failure = pool.submit(spark.sql, delete_statement).exception()
        for future in futures:
            future.result()
        if failure is not None:
            # Spark refuses to delete from a file that was compacted concurrently.
            assert "ValidationException" in str(failure)
            spark.sql(delete_statement)
    inserted_ids = set(range(100, next(load_start_ids)))

    mnt.ctl("db/t", "compact loc=a%3Ab")
    mnt.ctl("db/t", "expire older than 0s keep 6")
    orphan = warehouse / "db/t/data/loc=a%3Ab/orphan.parquet"
    orphan.write_bytes(b"x")
    backdate_files(warehouse)
    mnt.ctl("db/t", "remove orphans")
    assert not path_exists(orphan)

    # Each snapshot has the initial rows, minus a prefix of the deletes, plus a prefix of the loads.
    retained_snapshots = query_sorted_rows(spark, f"select snapshot_id from {table}.snapshots")
    query = " union all ".join(f"select {s}L, id, loc from {table} version as of {s}" for (s,) in retained_snapshots)
    snapshots = itertools.groupby(query_sorted_rows(spark, query), lambda row: row[0])
    contents = [[(row[1], row[2]) for row in rows] for _, rows in snapshots]
    possible_id_sets = [set(range(40)), set(range(80))]  # the branch keeps its ancestors
    possible_id_sets += [initial_ids - set(deleted_ids[:n]) for n in range(len(deleted_ids) + 1)]
    assert len(contents) == len(retained_snapshots) >= 8
    for rows in contents:
        ids = [i for i, _ in rows if i != -1]
        loaded_ids = [i for i in ids if i >= 100]
        assert all(loc == CITY_VALUES[i % 4] for i, loc in rows if i != -1)
        assert ids in [sorted(base_ids) + list(range(100, 100 + len(loaded_ids))) for base_ids in possible_id_sets], (
            str(ids)
        )
        assert len(loaded_ids) % 4 == 0
    assert query_sorted_rows(spark, f"select id from {table} version as of 'before'") == [
        (i,) for i in sorted(initial_ids)
    ]
    assert query_sorted_rows(spark, f"select id from {table} version as of 'side'") == [
        (i,) for i in sorted(initial_ids | {-1})
    ]
    assert list((warehouse / "db/t/metadata").glob("*.stats"))

    mnt.ctl("db/t", "compact")
    assert query_sorted_rows(spark, f"select id from {table}") == [
        (i,) for i in sorted(possible_id_sets[-1] | inserted_ids)
    ]
    assert query_sorted_rows(spark, f"select {lineage_columns} from {table} where id < 100") == [
        row for row in initial_lineage if row[0] not in deleted_ids
    ]
    assert query_sorted_rows(spark, f"select content, spec_id, count(*) from {table}.files group by 1, 2") == [
        (0, 1, 4)
    ]


@pytest.mark.parametrize(("format_version", "mode"), [(2, "copy-on-write"), (2, "merge-on-read"), (3, "merge-on-read")])
def test_load_records_persist_across_spark_commits_and_follow_its_rollbacks(
    spark: SparkSession, catalog: str, mount: Mounter, mnt: Mount, format_version: int, mode: str
) -> None:
    table = f"{catalog}.db.t"
    create_table(
        spark, table, "id int, name string, age int, year string", format_version, mode, "partitioned by (year)"
    )
    files = {"a": (1, 2017), "b": (3, 2017), "c": (5, 2018), "d": (7, 2019), "e": (9, 2020)}
    for name, (i, year) in files.items():
        mnt.write_file(f"db/t/{name}.csv", f"id,name,age,year\n{i},{name}1,21,{year}\n{i + 1},{name}2,22,{year}\n")
    mnt.ctl("db/t", "tag loaded")

    def list_records(reader: Mount) -> str:
        return "".join(name for name in "abcdef" if path_exists(reader / f"db/t/{name}.csv"))

    spark.sql(f"update {table} set age = 99 where year = '2018'")
    spark.sql(f"delete from {table} where id in (7, 8)")
    spark.sql(f"insert overwrite {table} partition (year = '2020') values (11, 'Sam', 21)")
    spark.sql(f"call {catalog}.system.rewrite_data_files(table => 'db.t', options => map('rewrite-all', 'true'))")
    mnt.write_file("db/t/f.csv", "id,name,age,year\n12,f,21,2021\n")
    assert list_records(mnt) == "abcdef"

    # No mount observes these commits before their snapshots expire.
    spark.sql(f"call {catalog}.system.set_current_snapshot(table => 'db.t', ref => 'loaded')")
    spark.sql(f"alter table {table} drop tag loaded")
    for number in range(3):
        spark.sql(f"insert into {table} values ({20 + number}, 'Al', 21, '2017')")
    spark.sql(f"call {catalog}.system.expire_snapshots(table => 'db.t', older_than => timestamp '2999-01-01')")
    assert query_sorted_rows(spark, f"select count(*) from {table}.snapshots") == [(1,)]
    assert list_records(mount(mnt.warehouse)) == list_records(mnt) == "abcde"

    history_files = sorted(Path(mnt.warehouse).glob("db/t/_icefs/*/*"))
    for path in history_files:
        os.utime(path, (0, 1))
    spark.sql(f"call {catalog}.system.remove_orphan_files(table => 'db.t')")
    assert sorted(Path(mnt.warehouse).glob("db/t/_icefs/*/*")) == history_files != []
