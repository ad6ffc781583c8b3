"""Spark reads the columns that concurrent loads have added and widened together with their rows."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from pyspark.sql import SparkSession

from harness.mounts import Mounter, run_icefs
from harness.spark import add_catalog, query_sorted_rows
from warehouses.setups import WarehouseSetup, create_table


@pytest.mark.parametrize("setup", ["hadoop_local", "rest_s3"], indirect=True)
def test_spark_reads_concurrent_schema_merges(
    spark: SparkSession, mount: Mounter, setup: WarehouseSetup, tmp_path: Path
) -> None:
    mounts = [setup.start_mount(mount) for _ in range(2)]
    table = create_table(mounts[0], "(id int) partitioned by (id)")
    mounts[0].write_file(f"{table}/first.csv", "id\n1\n2\n")
    loads = [("id,a\n5000000000,x\n", []), ("id,b\n1,y\n", ["--upsert", "--key", "id"])]

    def load_file(index: int) -> None:
        content, flags = loads[index]
        source = tmp_path / f"{index}.csv"
        source.write_text(content)
        run_icefs("load", mounts[index] / table, source, "--merge-schema", *flags)

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(load_file, range(2)))
    name = f"{add_catalog(spark, setup.spark_properties)}.{table.replace('/', '.')}"
    expected = [(1, None, "y"), (2, None, None), (5000000000, "x", None)]
    assert query_sorted_rows(spark, f"select id, a, b from {name}") == expected
    assert query_sorted_rows(spark, f"select a from {name} where id > 4000000000") == [("x",)]
    # A tag or an ID selects the schema that the snapshot records.
    snapshots = f"select snapshot_id from {name}.snapshots order by committed_at desc limit 1"
    [(snapshot_id,)] = query_sorted_rows(spark, snapshots)
    assert query_sorted_rows(spark, f"select id, a, b from {name} version as of {snapshot_id}") == expected
