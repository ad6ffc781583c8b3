"""compact orders rows as Spark does."""

import pyarrow.parquet as pq
from pyspark.sql import SparkSession

from harness.mounts import Mount
from harness.spark import query_sorted_rows

VALUES = {
    "d double": ["double('NaN')", "double('-0.0')", "0d", "double('inf')", "double('-inf')", "-1.5d"],
    "s string": ["''", "'a'", "'a\\u0000'", "'Z'", "'\\uFF5E'", "'\U0001f600'"],
    "w decimal(30,2)": ["-1e25bd", "-0.01", "0", "1e25bd"],
    "b boolean": ["true", "false"],
    "ts timestamp": ["timestamp '1969-12-31 23:00:00'", "timestamp '2021-01-01 00:00:00'"],
}


def test_rows_are_in_sparks_order_and_keep_their_lineage(mnt: Mount, spark: SparkSession, catalog: str) -> None:
    table = f"{catalog}.db.t"
    columns = ", ".join(VALUES)
    mnt.ctl("db", f"create table t (id bigint primary key, {columns}) tblproperties ('format-version'='3')")
    expressions = [
        f"get(array({', '.join(values)}), pmod(hash(id, {index}), {len(values) + 1}))"
        for index, values in enumerate(VALUES.values())
    ]
    spark.sql(f"insert into {table} select id, {', '.join(expressions)} from range(2000)")
    lineage_query = f"select id, _row_id, _last_updated_sequence_number from {table}"
    lineage = query_sorted_rows(spark, lineage_query)
    for order in "d, s desc, w nulls last, b desc nulls first, id", "bucket(3, s), days(ts) desc, w desc, d desc, id":
        mnt.ctl("db/t", f"write ordered by {order}")
        mnt.ctl("db/t", "compact")
        (file,) = (mnt / "db/t").glob("*.parquet")
        spark_order = order.replace("bucket", f"{catalog}.system.bucket").replace("days", f"{catalog}.system.days")
        expected = [row.id for row in spark.sql(f"select id from {table} order by {spark_order}").collect()]
        assert pq.read_table(file, columns=["id"])["id"].to_pylist() == expected, order
    assert query_sorted_rows(spark, lineage_query) == lineage
    assert query_sorted_rows(spark, f"select sort_order_id from {table}.files") == [(2,)]
    assert (mnt / "db/t/.meta/snapshots.csv").read_text().splitlines()[1].endswith(",spark,")

    # Spark reads files that declare a required column as optional, and each engine runs the other's definition.
    mnt.ctl("db", "create table u (id bigint)")
    mnt.write_file("db/u/1.csv", "id\n7\n")
    mnt.ctl("db/u", "alter column id set not null; set identifier fields id; write ordered by bucket(2, id) desc")
    assert query_sorted_rows(spark, f"select * from {catalog}.db.u") == [(7,)]
    statement = (mnt / "db/u/.meta/schema.sql").read_text()
    spark.sql(statement.replace("create table u", f"create table {catalog}.db.spark_copy"))
    shown = spark.sql(f"show tblproperties {catalog}.db.u").collect()
    properties = ", ".join(f"'{k}'='{v}'" for k, v in shown if k in ("identifier-fields", "sort-order"))
    mnt.ctl("db", f"create table copy (id bigint) tblproperties ({properties})")
    assert "# identifier fields: id\n# \n# sort order: bucket(2, id) desc\n" in (mnt / "db/copy/.ctl").read_text()
