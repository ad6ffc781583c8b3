"""An icefs commit sets the same metastore table parameters as a Spark commit."""

import json
from collections.abc import Iterator

import pytest
from py4j.java_gateway import JavaObject
from pyspark.sql import SparkSession

from harness.mounts import Mounter
from warehouses.setups import WarehouseSetup
from warehouses.test_with_spark import create_shared_namespace

STATS_FLAG = "COLUMN_STATS_ACCURATE"


@pytest.fixture
def metastore_client(spark: SparkSession, hive_hdfs: WarehouseSetup) -> Iterator[JavaObject]:
    hive = spark._jvm.org.apache.hadoop.hive
    conf = hive.conf.HiveConf()
    conf.set("hive.metastore.uris", hive_hdfs.catalog)
    connection = hive.metastore.HiveMetaStoreClient(conf)
    yield connection
    connection.close()


def mark_stats_accurate(spark: SparkSession, client: JavaObject, namespace: str, name: str) -> None:
    """Sets STATS_FLAG, as Hive's ANALYZE TABLE does."""
    table = client.getTable(namespace, name)
    table.putToParameters(STATS_FLAG, '{"BASIC_STATS":"true"}')
    context = spark._jvm.org.apache.hadoop.hive.metastore.api.EnvironmentContext({"DO_NOT_UPDATE_STATS": "true"})
    client.alter_table_with_environmentContext(namespace, name, table, context)
    assert STATS_FLAG in client.getTable(namespace, name).getParameters()


def test_parameters_equal_those_of_spark(
    spark: SparkSession, mount: Mounter, hive_hdfs: WarehouseSetup, metastore_client: JavaObject
) -> None:
    mnt, namespace, spark_namespace = create_shared_namespace(spark, mount, hive_hdfs)

    def describe_table(name: str) -> dict[str, object]:
        table = metastore_client.getTable(namespace, name)
        parameters = {key: value for key, value in dict(table.getParameters()).items() if not key.startswith("icefs.")}
        for key in ("default-sort-order", "default-partition-spec", "current-schema"):
            parameters[key] = json.loads(parameters[key])
        parameters["current-schema"] = parameters["current-schema"]["fields"]
        for key in ("uuid", "metadata_location", "previous_metadata_location", "totalSize", "transient_lastDdlTime"):
            parameters[key] = key in parameters
        for key in ("id", "summary", "timestamp-ms"):
            parameters[f"current-snapshot-{key}"] = f"current-snapshot-{key}" in parameters
        # Later Java releases add this one.
        parameters.setdefault("format-version", "2")
        return parameters | {"owner": table.getOwner(), "input format": table.getSd().getInputFormat()}

    properties = "'gc.enabled'='true', 'engine.hive.enabled'='true', 'team'='a'"
    definition = f"(id int) using iceberg partitioned by (id) tblproperties ({properties})"
    for name in ("ours", "theirs"):
        spark.sql(f"create table {spark_namespace}.{name} {definition}")
        spark.sql(f"alter table {spark_namespace}.{name} write ordered by id")
        mark_stats_accurate(spark, metastore_client, namespace, name)
    mnt.write_file(f"{namespace}/ours/1.csv", "id\n1\n")
    spark.sql(f"insert into {spark_namespace}.theirs values (1)")
    assert STATS_FLAG not in describe_table("ours")
    assert describe_table("ours") == describe_table("theirs")

    mnt.ctl(f"{namespace}/ours", "unset engine.hive.enabled, team")
    spark.sql(f"alter table {spark_namespace}.theirs unset tblproperties ('engine.hive.enabled', 'team')")
    assert "storage_handler" not in describe_table("ours")
    assert describe_table("ours") == describe_table("theirs")

    mark_stats_accurate(spark, metastore_client, namespace, "ours")
    keep_stats_mount = hive_hdfs.with_properties({"iceberg.hive.keep.stats": "true"}).start_mount(mount)
    keep_stats_mount.write_file(f"{namespace}/ours/2.csv", "id\n2\n")
    assert STATS_FLAG in describe_table("ours")

    mnt.ctl(namespace, "create table owned (id int) tblproperties ('hive.metastore.table.owner'='ann')")
    assert metastore_client.getTable(namespace, "owned").getOwner() == "ann"
