"""Shared helpers of the interop tests: mounts, Spark, path readers and the walk-through."""

import os
from collections.abc import Iterable
from pathlib import Path

import pytest

pytest.register_assert_rewrite("harness.mounts", "harness.readers")


def get_tools_directory() -> Path:
    """Returns the directory that test/interop/install installs into."""
    return Path(os.environ["ICEFS_TEST_TOOLS"])


def get_java_home() -> Path:
    """Returns the JDK that Spark and the servers run on."""
    return get_tools_directory() / "jdk/lib/jvm"


def sort_rows(rows: Iterable[Iterable[object]]) -> list[tuple[object, ...]]:
    """Returns rows as sorted tuples, with nulls last."""
    return sorted(map(tuple, rows), key=lambda row: [(value is None, value) for value in row])
