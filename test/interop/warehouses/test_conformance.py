"""The Go conformance suites of tableformat/backends, against real servers."""

from pathlib import Path

import pytest

from servers.process import run_command
from warehouses.setups import WarehouseSetup

REPOSITORY_ROOT = Path(__file__).parents[3]


@pytest.fixture(scope="module")
def conformance_binary(tmp_path_factory: pytest.TempPathFactory) -> Path:
    binary = tmp_path_factory.mktemp("suites") / "backends.test"
    run_command(["go", "test", "-c", "-o", binary, "./tableformat/backends"], REPOSITORY_ROOT)
    return binary


def run_conformance_suite(conformance_binary: Path, test_name: str, setup: WarehouseSetup) -> bool:
    output = run_command(
        [conformance_binary, "-test.v", "-test.run", test_name, *setup.build_conformance_flags()],
        conformance_binary.parent,
        setup.env,
    )
    return f"--- PASS: {test_name}/server " in output


@pytest.mark.parametrize("setup", ["hadoop_hdfs", "hadoop_kerberos", "hadoop_s3"], indirect=True)
def test_storage(conformance_binary: Path, setup: WarehouseSetup) -> None:
    assert run_conformance_suite(conformance_binary, "TestStorageConformance", setup)


@pytest.mark.parametrize(
    "setup", ["hadoop_hdfs", "hadoop_s3", "hive_hdfs", "hive4_kerberos", "rest_s3", "postgres_local"], indirect=True
)
def test_catalog(conformance_binary: Path, setup: WarehouseSetup) -> None:
    assert run_conformance_suite(conformance_binary, "TestCatalogConformance", setup)


@pytest.mark.parametrize("setup", ["hive_hdfs", "hive4_kerberos"], indirect=True)
def test_hive_without_locks_relies_on_compare_and_swap(conformance_binary: Path, setup: WarehouseSetup) -> None:
    assert run_conformance_suite(
        conformance_binary,
        "TestCatalogConformance",
        setup.with_properties({"iceberg.engine.hive.lock-enabled": "false"}),
    )
