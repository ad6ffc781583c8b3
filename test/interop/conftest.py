"""Fixtures that every interop test shares: mounts, and one Spark session."""

import os
import time
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import pytest
from pyspark.sql import SparkSession

from harness.mounts import Mount, Mounter
from harness.spark import add_catalog, start_spark

os.environ.update(AWS_EC2_METADATA_DISABLED="true", SPARK_LOCAL_IP="127.0.0.1", TZ="UTC")
time.tzset()


def _create_mounter(factory: pytest.TempPathFactory) -> Iterator[Mounter]:
    with ExitStack() as stack:

        def mount(warehouse: str | Path, *flags: str, env: dict[str, str] | None = None) -> Mount:
            mnt = Mount(factory.mktemp("mount"), warehouse, flags, env or {})
            stack.callback(mnt.close)
            mnt.start()
            return mnt

        yield mount


@pytest.fixture
def mount(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Mounter]:
    """mount(warehouse, *flags, env=None) returns a Mount that is stopped after the test."""
    yield from _create_mounter(tmp_path_factory)


@pytest.fixture(scope="module")
def module_mount(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Mounter]:
    """As mount, for a fixture that the tests of a module share."""
    yield from _create_mounter(tmp_path_factory)


@pytest.fixture(scope="session")
def spark(tmp_path_factory: pytest.TempPathFactory) -> Iterator[SparkSession]:
    """The run's only Spark session. Tests add catalogs to it, and undo any setting that they change."""
    session = start_spark(tmp_path_factory.mktemp("spark"))
    yield session
    session.stop()


@pytest.fixture
def warehouse(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """An empty local warehouse."""
    return tmp_path_factory.mktemp("warehouse")


@pytest.fixture
def catalog(spark: SparkSession, warehouse: Path) -> str:
    """Spark's name for the Hadoop catalog in warehouse."""
    return add_catalog(spark, {"type": "hadoop", "warehouse": str(warehouse)})


@pytest.fixture
def mnt(mount: Mounter, warehouse: Path) -> Mount:
    """A mount of warehouse, with the namespace db, that shows other writers' commits immediately."""
    new_mount = mount(warehouse, "--refresh", "0s")
    (new_mount / "db").mkdir(exist_ok=True)
    return new_mount
