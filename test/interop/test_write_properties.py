"""Write properties have the effect that they have in Spark."""

from pathlib import Path

import pyarrow.parquet as pq
from pyspark.sql import SparkSession

from harness.mounts import Mount
from harness.spark import query_sorted_rows


def test_column_without_statistics_has_no_bounds(spark: SparkSession, catalog: str, mnt: Mount) -> None:
    mnt.ctl("db", "create table t (id int, s string) tblproperties ('write.parquet.stats-enabled.column.s'='false')")
    mnt.write_file("db/t/1.csv", "id,s\n1,a\n")
    spark.sql(f"insert into {catalog}.db.t values (2, 'b')")
    assert (
        query_sorted_rows(spark, f"select map_keys(lower_bounds), map_keys(upper_bounds) from {catalog}.db.t.files")
        == [([1], [1])] * 2
    )
    row_groups = [pq.read_metadata(file).row_group(0) for file in Path(mnt.warehouse).rglob("*.parquet")]
    statistics = [[group.column(index).statistics for index in range(2)] for group in row_groups]
    assert [[bool(column and column.has_min_max) for column in file] for file in statistics] == [[True, False]] * 2
    assert query_sorted_rows(spark, f"select id from {catalog}.db.t where s = 'a'") == [(1,)]
