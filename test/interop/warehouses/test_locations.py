"""A location without a scheme or an authority resolves as it does in Spark."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import pytest
from py4j.java_gateway import JavaObject
from pyspark.sql import SparkSession

from harness.mounts import Mounter, run_icefs
from harness.readers import read_sorted_rows
from harness.spark import query_sorted_rows
from servers.hdfs import Hdfs
from warehouses.setups import WarehouseSetup, create_table, make_unique_name
from warehouses.test_with_spark import create_shared_namespace


class HdfsClient:
    """HDFS, through Hadoop's own client."""

    def __init__(self, spark: SparkSession, hdfs: Hdfs) -> None:
        self._hadoop = spark._jvm.org.apache.hadoop
        conf = self._hadoop.conf.Configuration()
        for key, value in hdfs.client_settings.items():
            conf.set(key, value)
        self.filesystem: JavaObject = self._hadoop.fs.FileSystem.newInstance(spark._jvm.java.net.URI(hdfs.url), conf)

    def list_names(self, directory: str, suffix: str) -> list[str]:
        files, names = self.filesystem.listFiles(self._hadoop.fs.Path(directory), True), []
        while files.hasNext():
            names.append(files.next().getPath().getName())
        return [name for name in names if name.endswith(suffix)]

    def create_directory(self, path: str) -> None:
        self.filesystem.mkdirs(self._hadoop.fs.Path(path))

    def create_file(self, path: str) -> None:
        self.filesystem.create(self._hadoop.fs.Path(path)).close()


@pytest.fixture
def hdfs_client(spark: SparkSession, hdfs: Hdfs) -> Iterator[HdfsClient]:
    client = HdfsClient(spark, hdfs)
    yield client
    client.filesystem.close()


@pytest.mark.parametrize(
    ("setup", "location_template"),
    [("hadoop_hdfs", "{}"), ("hadoop_hdfs", "hdfs://{}"), ("hive_hdfs", "{}")],
    indirect=["setup"],
)
def test_unqualified_locations_are_on_hdfs(
    spark: SparkSession,
    mount: Mounter,
    hdfs: Hdfs,
    hdfs_client: HdfsClient,
    tmp_path: Path,
    setup: WarehouseSetup,
    location_template: str,
) -> None:
    """Spark formats the warehouse, the data path and all file paths with location_template. icefs gets the full URI."""
    # Other tests leave tables that block orphan removal in the shared warehouse,
    # and clients without fs.defaultFS in Hadoop's cache.
    warehouse = make_unique_name("/warehouse")
    hdfs_client.create_directory(warehouse)
    hadoop_properties = {"hadoop.fs.defaultFS": hdfs.url, "hadoop.fs.hdfs.impl.disable.cache": "true"}
    spark_properties = setup.spark_properties | hadoop_properties | {"warehouse": location_template.format(warehouse)}
    setup = replace(setup, warehouse=hdfs.url + warehouse, spark_properties=spark_properties)
    mnt, namespace, spark_namespace = create_shared_namespace(spark, mount, setup)
    directory, table, is_hive = f"{namespace}/t", f"{spark_namespace}.t", setup.catalog != "hadoop"
    location = f"{warehouse}/{namespace}{'.db' if is_hive else ''}/t"
    properties = f"'write.delete.mode'='merge-on-read', 'write.metadata.path'='{tmp_path}/metadata'"
    clauses = f"tblproperties ({properties})" if is_hive else ""
    spark.sql(f"create table {table} (id int) using iceberg {clauses}")

    def assert_ids(*ids: int) -> None:
        assert (
            read_sorted_rows(mnt / directory, "id")
            == query_sorted_rows(spark, f"select id from {table}")
            == [(id_,) for id_ in ids]
        )

    spark.sql(f"insert into {table} values (1)")
    mnt.write_file(f"{directory}/2.csv", "id\n2\n")
    mnt.ctl(directory, f"set write.data.path={location_template.format(tmp_path / 'data')}")
    spark.sql(f"insert into {table} values (3)")
    mnt.write_file(f"{directory}/4.csv", "id\n4\n5\n")
    spark.sql(f"delete from {table} where id = 5")
    assert list(tmp_path.iterdir()) == []
    hdfs_client.create_file(f"{location}/data/orphan.parquet")
    mnt.ctl(directory, "remove orphans older than 0s")
    assert len(hdfs_client.list_names(location, ".parquet")) == 2
    assert_ids(1, 2, 3, 4)

    mnt.ctl(directory, "compact")
    assert "outside" not in mnt.ctl(directory, "expire older than 0s")
    assert hdfs_client.list_names(location, ".parquet") == []
    assert len(hdfs_client.list_names(str(tmp_path), ".parquet")) == 1
    assert_ids(1, 2, 3, 4)

    # The spec puts a relative path below the table.
    spark.sql(f"alter table {table} set tblproperties ('write.data.path'='other')")
    mnt.write_file(f"{directory}/6.csv", "id\n6\n")
    assert len(hdfs_client.list_names(f"{location}/other", ".parquet")) == 1
    assert_ids(1, 2, 3, 4, 6)

    mnt.ctl(directory, f"set write.data.path={location_template.format(tmp_path / 'data')}")
    spark.sql(f"insert into {table} values (7)")
    mnt.ctl(namespace, "drop table t purge")
    assert hdfs_client.list_names(str(tmp_path), ".parquet") == []


def test_path_without_a_scheme_is_refused_in_an_s3_table(
    mount: Mounter, hadoop_s3: WarehouseSetup, tmp_path: Path
) -> None:
    mnt, source, data_path = hadoop_s3.start_mount(mount), tmp_path / "1.csv", tmp_path / "data"
    directory = create_table(mnt, f"(id int) tblproperties ('write.data.path'='{data_path}')")
    source.write_text("id\n1\n")
    assert "has no scheme" in run_icefs("load", mnt / directory, source, check=False).stderr
    assert not data_path.exists()

    mnt = hadoop_s3.with_properties({"fs.defaultFS": "file:///"}).start_mount(mount)
    run_icefs("load", mnt / directory, source)
    assert f"file:{data_path}/" in (mnt / directory / ".meta/files.csv").read_text()


def test_table_location_supplies_the_namenode_without_hadoop_configuration(
    mount: Mounter, hadoop_hdfs: WarehouseSetup, hdfs: Hdfs, tmp_path: Path
) -> None:
    mnt = (
        replace(hadoop_hdfs, env={"HADOOP_CONF_DIR": str(tmp_path)})
        .with_properties(hdfs.client_settings)
        .start_mount(mount)
    )
    directory, data_path = create_table(mnt, "(id int)"), make_unique_name("/data")
    for index, path in enumerate([data_path, f"hdfs://{data_path}"]):
        mnt.ctl(directory, f"set write.data.path={path}")
        mnt.write_file(f"{directory}/{index}.csv", f"id\n{index}\n")
    assert (mnt / directory / ".meta/files.csv").read_text().count(f"{hdfs.url}{data_path}/") == 2
    assert read_sorted_rows(mnt / directory, "id") == [(0,), (1,)]
