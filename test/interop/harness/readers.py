"""Path readers: libraries that read Parquet directories without Iceberg metadata, each with its usual call."""

import os
from collections.abc import Callable
from pathlib import Path

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
from pyspark.sql import SparkSession

from harness import sort_rows

Reader = Callable[[Path], pa.Table]


def connect_duckdb() -> duckdb.DuckDBPyConnection:
    """Returns a DuckDB connection with extension download disabled."""
    return duckdb.connect(config={"autoinstall_known_extensions": False, "autoload_known_extensions": False})


def read_duckdb(directory: Path) -> pa.Table:
    with connect_duckdb() as connection:
        query = "select * from read_parquet(?, hive_partitioning=true)"
        return connection.sql(query, params=[f"{directory}/**/*.parquet"]).to_arrow_table()


def read_pyarrow(directory: Path) -> pa.Table:
    return ds.dataset(directory, partitioning="hive").to_table()


def read_pyarrow_without_keys(directory: Path) -> pa.Table:
    """Reads the plain view without Hive partitioning, for identity keys that pyarrow cannot infer.

    pyarrow infers only strings and integers from directory names.
    """
    return ds.dataset(directory).to_table()


def read_polars(directory: Path) -> pa.Table:
    return pl.read_parquet(directory).to_arrow()


def read_pandas(directory: Path) -> pa.Table:
    return pa.Table.from_pandas(pd.read_parquet(directory), preserve_index=False)


def get_path_readers(spark: SparkSession) -> dict[str, Reader]:
    """Returns the readers that support the plain view. pandas requires @hive."""
    return {
        "spark": lambda directory: spark.read.parquet(str(directory)).toArrow(),
        "duckdb": read_duckdb,
        "pyarrow": read_pyarrow,
        "polars": read_polars,
    }


def list_data_files(directory: Path) -> list[Path]:
    """Returns every listed file under directory except .ctl. A listing error is raised."""

    def raise_error(error: OSError) -> None:
        raise error

    entries = os.walk(directory, onerror=raise_error)
    return sorted(Path(parent, name) for parent, _, names in entries for name in names if name != ".ctl")


def path_exists(path: Path) -> bool:
    """Path.exists, except that only ENOENT gives False: any other error is raised."""
    try:
        path.stat()
    except FileNotFoundError:
        return False
    return True


def read_file(path: Path) -> pa.Table:
    """Returns the columns stored in the file, without partition values from its path."""
    with pq.ParquetFile(path) as file:
        return file.read()


def read_sorted_rows(directory: Path, *columns: str) -> list[tuple[object, ...]]:
    """Returns columns from every data file under directory, as sorted tuples with nulls last."""
    return sort_rows(
        [row[c] for c in columns] for path in list_data_files(directory) for row in read_file(path).to_pylist()
    )
