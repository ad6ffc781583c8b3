"""The icefs and Spark configuration for each combination of store and catalog."""

import json
import uuid
from dataclasses import dataclass, field, replace
from pathlib import Path

from harness.mounts import Mount, Mounter
from servers import postgres, s3
from servers.hdfs import Hdfs


def make_unique_name(prefix: str) -> str:
    """Servers are shared between tests, so each test needs unique names."""
    return f"{prefix}{uuid.uuid4().hex[:8]}"


def create_table(mnt: Mount, definition: str) -> str:
    """Creates a table in a new namespace, and returns its path within the mount."""
    namespace = make_unique_name("db")
    (mnt / namespace).mkdir()
    mnt.ctl(namespace, f"create table t {definition}")
    return f"{namespace}/t"


@dataclass(frozen=True)
class WarehouseSetup:
    warehouse: str
    catalog: str = "hadoop"
    properties: dict[str, str] = field(default_factory=dict)
    env: dict[str, str] = field(default_factory=dict)
    spark_properties: dict[str, str] = field(default_factory=dict)

    def with_properties(self, properties: dict[str, str]) -> WarehouseSetup:
        return replace(self, properties=self.properties | properties)

    def build_mount_flags(self) -> list[str]:
        return ["--catalog", self.catalog, *(f"--property={key}={value}" for key, value in self.properties.items())]

    def start_mount(self, mounter: Mounter, refresh: str = "0s") -> Mount:
        return mounter(self.warehouse, *self.build_mount_flags(), "--refresh", refresh, env=self.env)

    def build_conformance_flags(self) -> list[str]:
        return ["-warehouse", self.warehouse, "-catalog", self.catalog, "-properties", json.dumps(self.properties)]


def create_local_setup(directory: Path) -> WarehouseSetup:
    return WarehouseSetup(str(directory), spark_properties={"type": "hadoop", "warehouse": str(directory)})


def create_hdfs_setup(cluster: Hdfs) -> WarehouseSetup:
    warehouse = f"{cluster.url}/warehouse"
    spark_properties = {f"hadoop.{key}": value for key, value in cluster.client_settings.items()}
    env = {"HADOOP_CONF_DIR": str(cluster.conf_dir)}
    return WarehouseSetup(
        warehouse, env=env, spark_properties=spark_properties | {"type": "hadoop", "warehouse": warehouse}
    )


def create_s3_setup(store: s3.S3Server) -> WarehouseSetup:
    return WarehouseSetup(f"s3://{s3.BUCKET}/hadoop", properties=store.endpoint_properties | store.credentials)


def use_hive_catalog(storage_setup: WarehouseSetup, port: int) -> WarehouseSetup:
    uri = f"thrift://localhost:{port}"
    return replace(
        storage_setup, catalog=uri, spark_properties=storage_setup.spark_properties | {"type": "hive", "uri": uri}
    )


def create_rest_setup(store: s3.S3Server, port: int) -> WarehouseSetup:
    """icefs gets no S3 credentials: it must use those that the catalog vends."""
    uri = f"http://127.0.0.1:{port}"
    spark_properties = store.endpoint_properties | store.credentials | {"type": "rest", "uri": uri}
    return WarehouseSetup(
        "lake",
        uri,
        store.endpoint_properties | {"credential": "icefs:s3cr3t-of-the-client"},
        spark_properties=spark_properties,
    )


def use_postgres_catalog(storage_setup: WarehouseSetup, port: int) -> WarehouseSetup:
    address = f"127.0.0.1:{port}/postgres"
    spark_properties = {"type": "jdbc", "uri": f"jdbc:postgresql://{address}"}
    spark_properties |= {"jdbc.user": postgres.USER, "jdbc.password": postgres.PASSWORD}
    catalog = f"postgres://{postgres.USER}:{postgres.PASSWORD}@{address}"
    return replace(
        storage_setup, catalog=catalog, spark_properties=storage_setup.spark_properties | spark_properties
    ).with_properties({"catalog-name": "default"})


def use_sqlite_catalog(storage_setup: WarehouseSetup, database_path: Path) -> WarehouseSetup:
    spark_properties = {"type": "jdbc", "uri": f"jdbc:sqlite:{database_path}"}
    return replace(
        storage_setup,
        catalog=f"sqlite:{database_path}",
        spark_properties=storage_setup.spark_properties | spark_properties,
    )
