"""Commits that Spark SQL cannot make, through Iceberg's Java API."""

from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from py4j.java_gateway import JavaObject
from pyspark.sql import SparkSession


def load_java_table(spark: SparkSession, table: str) -> JavaObject:
    return spark._jvm.org.apache.iceberg.spark.Spark3Util.loadIcebergTable(spark._jsparkSession, table)


def make_field(name: str, data_type: pa.DataType, field_id: int) -> pa.Field:
    return pa.field(name, data_type, metadata={"PARQUET:field_id": str(field_id)})


def commit_equality_deletes(
    spark: SparkSession, table: str, path: Path, keys: pa.Table, field_ids: list[int], partition_path: str = ""
) -> None:
    """Writes keys to path, and commits that file as an equality delete file of the current spec."""
    pq.write_table(keys, path, store_schema=True)
    java_table = load_java_table(spark, table)
    java_ids = spark.sparkContext._gateway.new_array(spark._jvm.int, len(field_ids))
    for index, field_id in enumerate(field_ids):
        java_ids[index] = field_id
    builder = spark._jvm.org.apache.iceberg.FileMetadata.deleteFileBuilder(java_table.spec())
    builder.ofEqualityDeletes(java_ids).withPath(str(path)).withFormat("parquet")
    builder.withFileSizeInBytes(path.stat().st_size).withRecordCount(keys.num_rows)
    if partition_path:
        builder.withPartitionPath(partition_path)
    java_table.newRowDelta().addDeletes(builder.build()).commit()
