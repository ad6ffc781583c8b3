"""The files in .meta have the same content as Spark's metadata tables."""

import csv

import pytest
from pyspark.sql import SparkSession

from harness import sort_rows
from harness.mounts import Mount
from harness.spark import query_sorted_rows

CONTENT_EXPRESSION = "array('data', 'position_deletes', 'equality_deletes')[content]"


@pytest.mark.parametrize("format_version", [2, 3])
def test_meta_files_match_spark_metadata_tables(
    spark: SparkSession, catalog: str, mnt: Mount, format_version: int
) -> None:
    table = f"{catalog}.db.t"
    spark.sql(f"""create table {table} (id int comment "it's", loc string) using iceberg partitioned by (loc)
        tblproperties ('format-version'='{format_version}', 'write.delete.mode'='merge-on-read')""")
    spark.sql(f"insert into {table} values (1, 'a,b'), (2, 'a,b'), (3, null), (4, null)")
    spark.sql(f"alter table {table} create branch old retain 2 days")
    spark.sql(f"delete from {table} where id % 2 = 1")

    def assert_matches_spark(name: str, columns: dict[str, str]) -> None:
        """columns maps each column of the .meta file to the equivalent Spark expression."""
        with (mnt / f"db/t/.meta/{name}.csv").open(newline="") as file:
            actual = sort_rows([row[column] for column in columns] for row in csv.DictReader(file))
        select_list = ", ".join(f"nvl(string({expression}), '')" for expression in columns.values())
        assert actual and actual == query_sorted_rows(spark, f"select {select_list} from {table}.{name}"), name

    def map_same_names(names: str) -> dict[str, str]:
        return {name: name for name in names.split()}

    assert_matches_spark(
        "files", map_same_names("file_path spec_id record_count file_size_in_bytes") | {"content": CONTENT_EXPRESSION}
    )
    assert_matches_spark(
        "snapshots", map_same_names("snapshot_id parent_id operation") | {"total_records": "summary['total-records']"}
    )
    assert_matches_spark("refs", map_same_names("name snapshot_id max_reference_age_in_ms") | {"type": "lower(type)"})
    size_columns = map_same_names("spec_id record_count file_count total_data_file_size_in_bytes")
    assert_matches_spark("partitions", size_columns | {"delete_record_count": "position_delete_record_count"})

    statement = (mnt / "db/t/.meta/schema.sql").read_text()
    spark.sql(statement.replace("create table t", f"create table {table}_copy").replace("'owner'", "'was'"))
    assert spark.table(f"{table}_copy").schema == spark.table(table).schema
