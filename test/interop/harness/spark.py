"""A small local Spark with the Iceberg runtime."""

import itertools
import os
import sys
from pathlib import Path

from pyspark.sql import SparkSession

from harness import get_java_home, get_tools_directory, sort_rows

_catalog_numbers = itertools.count()


# These make a tiny job start sooner, and a large one slower.
_TINY_JOB_JAVA_OPTIONS = ["-XX:TieredStopAtLevel=1", "-XX:ReservedCodeCacheSize=256m", "-XX:+UseSerialGC"]
_TINY_JOB_SETTINGS = {
    "spark.driver.memory": "1536m",
    "spark.sql.adaptive.enabled": "false",
    "spark.sql.codegen.wholeStage": "false",
    "spark.sql.codegen.factoryMode": "NO_CODEGEN",
    "spark.sql.shuffle.partitions": "1",
}


def start_spark(work_directory: Path, has_tiny_jobs: bool = True) -> SparkSession:
    """Starts Spark with every jar in $ICEFS_TEST_TOOLS/jars."""
    os.environ.update(PYSPARK_PYTHON=sys.executable, JAVA_HOME=str(get_java_home()))
    java_options = ["-Duser.timezone=UTC", f"-Dderby.system.home={work_directory}"]
    java_options += _TINY_JOB_JAVA_OPTIONS if has_tiny_jobs else []
    settings = {
        "spark.master": "local[2]",
        "spark.driver.memory": "6g",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.extraClassPath": str(get_tools_directory() / "jars" / "*"),
        "spark.driver.extraJavaOptions": " ".join(java_options),
        "spark.local.dir": str(work_directory),
        "spark.log.level": "ERROR",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.sql.extensions": "org.apache.iceberg.spark.extensions.IcebergSparkSessionExtensions",
        "spark.sql.artifact.isolation.enabled": "false",
        "spark.sql.session.timeZone": "UTC",
        "spark.sql.sources.parallelPartitionDiscovery.threshold": "100000",
        "spark.sql.warehouse.dir": str(work_directory / "warehouse"),
        "spark.sql.catalogImplementation": "hive",
        "spark.hadoop.javax.jdo.option.ConnectionURL": "jdbc:derby:memory:metastore;create=true",
    }
    return SparkSession.builder.config(map=settings | (_TINY_JOB_SETTINGS if has_tiny_jobs else {})).getOrCreate()


def add_catalog(spark: SparkSession, properties: dict[str, str]) -> str:
    """Adds an Iceberg catalog with caching disabled, and returns its name."""
    name = f"catalog{next(_catalog_numbers)}"
    spark.conf.set(f"spark.sql.catalog.{name}", "org.apache.iceberg.spark.SparkCatalog")
    for key, value in ({"cache-enabled": "false"} | properties).items():
        spark.conf.set(f"spark.sql.catalog.{name}.{key}", value)
    return name


def query_sorted_rows(spark: SparkSession, query: str) -> list[tuple[object, ...]]:
    """Returns the rows of query as sorted tuples, with nulls last."""
    return sort_rows(spark.sql(query).collect())
