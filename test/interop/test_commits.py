"""Spark reads, and commits on top of, each kind of snapshot that icefs creates."""

import gzip
import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from pyspark.sql import SparkSession

from harness.metadata import find_latest_metadata_file
from harness.mounts import Mount
from harness.readers import read_sorted_rows
from harness.spark import query_sorted_rows

COLUMNS = "(id int, kind string, region string) using iceberg"
SUMMARY_COUNT_KEYS = [
    "added-data-files",
    "added-records",
    "changed-partition-count",
    "deleted-data-files",
    "deleted-records",
    "replace-partitions",
    "total-data-files",
    "total-delete-files",
    "total-equality-deletes",
    "total-position-deletes",
    "total-records",
]


def format_csv(rows: str) -> str:
    return "\n".join(["id,kind,region", *rows.split()]) + "\n"


def format_sql_values(rows: str) -> str:
    return ", ".join("({}, '{}', '{}')".format(*row.split(",")) for row in rows.split())


def query_ids(spark: SparkSession, table: str) -> list[object]:
    return [row[0] for row in query_sorted_rows(spark, f"select id from {table}")]


@pytest.mark.parametrize("format_version", [1, 2, 3])
def test_snapshots_match_spark(spark: SparkSession, catalog: str, mnt: Mount, format_version: int) -> None:
    icefs_table, spark_table = f"{catalog}.db.ours", f"{catalog}.db.sparks"
    definition = f"{COLUMNS} partitioned by (kind) tblproperties ('format-version'='{format_version}')"
    mnt.ctl("db", f"create table ours {definition}")
    spark.sql(f"create table {spark_table} {definition}")
    first_rows, second_rows = "1,A,us 2,A,eu 3,B,us 4,C,us", "5,A,us 6,D,us"

    mnt.write_file("db/ours/first.csv", format_csv(first_rows))
    spark.sql(f"insert into {spark_table} values {format_sql_values(first_rows)}")
    mnt.write_file("db/ours/.overwrite/second.csv", format_csv(second_rows))
    spark.sql(f"select * from values {format_sql_values(second_rows)} as t(id, kind, region)").writeTo(
        spark_table
    ).overwritePartitions()
    mnt.ctl("db/ours", "delete kind=B")
    spark.sql(f"delete from {spark_table} where kind = 'B'")
    mnt.ctl("db/ours", "truncate")
    spark.sql(f"truncate table {spark_table}")

    def read_snapshot_history(table: str) -> list[object]:
        return [
            (
                snapshot.operation,
                {key: snapshot.summary.get(key) for key in SUMMARY_COUNT_KEYS},
                query_ids(spark, f"{table} version as of {snapshot.snapshot_id}"),
            )
            for snapshot in spark.sql(f"select * from {table}.snapshots order by committed_at").collect()
        ]

    assert read_snapshot_history(icefs_table) == read_snapshot_history(spark_table)


@pytest.mark.parametrize("format_version", [2, 3])
def test_overwrites_preserve_spark_deletes_and_row_ids(
    spark: SparkSession, catalog: str, mnt: Mount, format_version: int
) -> None:
    table = f"{catalog}.db.t"
    modes = "'write.delete.mode'='merge-on-read', 'write.update.mode'='merge-on-read'"
    spark.sql(
        f"create table {table} {COLUMNS} partitioned by (kind) "
        f"tblproperties ('format-version'='{format_version}', {modes})"
    )
    spark.sql(f"insert into {table} values {format_sql_values('1,A,us 2,A,eu 3,A,eu 4,A,eu 5,B,us 6,B,us')}")
    spark.sql(f"delete from {table} where id in (2, 5)")
    spark.sql(f"update {table} set region = 'ap' where id = 4")
    spark.sql(f"alter table {table} add partition field region")
    lineage_columns = "_row_id, _last_updated_sequence_number" if format_version == 3 else "kind"
    lineage_query = f"select id, {lineage_columns} from {table} where id in (3, 4, 6)"
    before = query_sorted_rows(spark, lineage_query)

    mnt.write_file("db/t/.overwrite/new.csv", format_csv("7,A,us"))
    assert query_ids(spark, table) == [3, 4, 6, 7]
    assert query_sorted_rows(spark, lineage_query) == before
    assert query_sorted_rows(spark, f"select partition.kind from {table}.delete_files") == [("B",)]

    spark.sql(f"delete from {table} where id = 3")
    spark.sql(f"call {catalog}.system.rewrite_manifests('db.t')")
    mnt.ctl("db/t", "delete kind=B")
    spark.sql(f"call {catalog}.system.expire_snapshots('db.t', timestamp '2999-01-01 00:00:00')")
    assert query_ids(spark, table) == [4, 7]
    assert read_sorted_rows(mnt / "db/t", "id") == [(4,), (7,)]


def test_grouped_and_merged_commits_through_each_upgrade(spark: SparkSession, catalog: str, mnt: Mount) -> None:
    table = f"{catalog}.db.t"
    properties = "'format-version'='1', 'commit.manifest.min-count-to-merge'='5'"
    mnt.ctl("db", f"create table t {COLUMNS} partitioned by (kind) tblproperties ({properties})")
    for format_version in (1, 2, 3):
        mnt.ctl("db/t", f"set format-version={format_version}")
        with ThreadPoolExecutor(6) as writers:
            row_ids = range(24 * (format_version - 1), 24 * format_version)
            list(writers.map(lambda n: mnt.write_file(f"db/t/{n}.csv", format_csv(f"{n},k{n % 3},us")), row_ids))
        assert query_ids(spark, table) == list(range(24 * format_version))
        assert query_ids(spark, f"{table} where kind = 'k1'") == list(range(1, 24 * format_version, 3))
    assert query_sorted_rows(spark, f"select count(distinct _row_id) from {table}") == [(72,)]
    assert len(query_sorted_rows(spark, f"select path from {table}.manifests")) <= 6

    snapshots = spark.sql(f"select snapshot_id from {table}.history order by made_current_at").collect()
    incremental_scan = spark.read.option("start-snapshot-id", snapshots[47].snapshot_id).table(table)
    assert sorted(row.id for row in incremental_scan.collect()) == list(range(48, 72))


def test_icefs_commits_preserve_spark_metadata(spark: SparkSession, catalog: str, mnt: Mount, warehouse: Path) -> None:
    table = f"{catalog}.db.t"
    spark.sql(f"create table {table} (id int not null comment 'the key', kind string, region string) using iceberg")
    spark.sql(f"alter table {table} set identifier fields id")
    spark.sql(f"alter table {table} write ordered by kind desc")
    spark.sql(f"insert into {table} values {format_sql_values('1,A,us')}")
    spark.sql(f"alter table {table} create branch audit retain 7 days with snapshot retention 3 snapshots")
    spark.sql(f"insert into {table}.branch_audit values {format_sql_values('2,A,us')}")
    spark.sql(f"call {catalog}.system.compute_table_stats('db.t')")
    before = json.loads(find_latest_metadata_file(warehouse / "db/t").read_text())

    mnt.write_file("db/t/more.csv", format_csv("3,A,us"))
    mnt.ctl("db/t", "tag ours")
    after = json.loads(find_latest_metadata_file(warehouse / "db/t").read_text())
    for appended_key in ("snapshots", "snapshot-log", "metadata-log"):
        after[appended_key] = after[appended_key][: len(before[appended_key])]
    (attachment,) = after["properties"].keys() - before["properties"].keys()
    assert attachment.startswith("icefs.attachment.loads-")
    assert after["properties"].pop(attachment) == after["table-uuid"]
    assert after["refs"]["audit"] == before["refs"]["audit"]
    changed_keys = {key for key in before | after if before.get(key) != after.get(key)}
    assert changed_keys == {"current-snapshot-id", "last-sequence-number", "last-updated-ms", "refs"}
    assert query_ids(spark, f"{table} version as of 'ours'") == [1, 3]
    assert query_ids(spark, f"{table} version as of 'audit'") == [1, 2]


def test_spark_and_icefs_alternate_with_compressed_and_trimmed_metadata(
    spark: SparkSession, catalog: str, mnt: Mount, warehouse: Path
) -> None:
    table = f"{catalog}.db.t"
    properties = {"compression-codec": "gzip", "delete-after-commit.enabled": "true", "previous-versions-max": "1"}
    settings = ", ".join(f"'write.metadata.{key}'='{value}'" for key, value in properties.items())
    spark.sql(f"create table {table} {COLUMNS} tblproperties ({settings})")
    for first_id in (0, 3):
        spark.sql(f"insert into {table} values {format_sql_values(f'{first_id},A,us')}")
        mnt.write_file(f"db/t/{first_id}a.csv", format_csv(f"{first_id + 1},A,us"))
        mnt.write_file(f"db/t/{first_id}b.csv", format_csv(f"{first_id + 2},A,us"))
    assert query_ids(spark, table) == list(range(6))
    metadata_files = sorted((warehouse / "db/t/metadata").glob("*.metadata.json*"))
    assert [path.name for path in metadata_files] == ["v6.gz.metadata.json", "v7.gz.metadata.json"]
    assert len(json.loads(gzip.decompress(metadata_files[-1].read_bytes()))["snapshots"]) == 6
