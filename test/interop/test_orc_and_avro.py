"""ORC and Avro files from pyarrow, Spark, Hive and Iceberg are inserted exactly."""

import datetime as dt
import random
import shutil
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.orc
import pyarrow.parquet as pq
import pytest
from pyspark.sql import SparkSession

from harness.mounts import Mount
from harness.readers import list_data_files, read_file

# pyspark has the classes of spark-avro, but does not register their short name.
SPARK_AVRO = "org.apache.spark.sql.avro.AvroFileFormat"
ROW_COUNT = 3000


def generate_rows() -> pa.Table:
    """Returns rows of every type, whose integers need each of ORC's run length encodings."""
    rng = random.Random(1)
    words = ["", "plain", "张三 é 😀", "trailing  ", "x" * 300]
    epoch = dt.datetime(1970, 1, 1, tzinfo=dt.UTC)

    def generate_instant(_: int) -> dt.datetime:
        # ORC cannot represent the last second before 1970.
        seconds = rng.choice([-1, 1]) * rng.randrange(2, 2_000_000_000)
        return epoch + dt.timedelta(seconds=seconds, microseconds=rng.choice([0, 1, 999, 1000, 500_000, 999_999]))

    def generate_decimal(precision: int, scale: int) -> Decimal:
        unscaled = rng.randrange(10 ** rng.randint(1, precision)) * rng.choice([-1, 1])
        return Decimal(f"{unscaled}E-{scale}")

    def make_nullable(value: object) -> object:
        return None if rng.random() < 0.2 else value

    def generate_list(_: int) -> list[object]:
        return [make_nullable(rng.randrange(100)) for _ in range(rng.randrange(4))]

    home = pa.struct({"city": pa.string(), "zips": pa.list_(pa.int32())})
    generators = {
        "ok": (pa.bool_(), lambda _: rng.random() < 0.5),
        "tiny": (pa.int8(), lambda i: rng.randint(-128, 127) if i % 400 < 200 else -7),
        "small": (pa.int16(), lambda i: i // 7 - 200),
        "descending": (pa.int32(), lambda i: 2**31 - 1 - i * i),
        "widths": (pa.int64(), lambda i: rng.randrange(-(2 ** (i // 47)), 2 ** (i // 47))),
        "outliers": (pa.int64(), lambda i: rng.randrange(-900, -800) if i % 290 else 2 ** rng.randint(20, 55)),
        "f": (pa.float32(), lambda _: rng.choice([rng.random(), float("inf")])),
        "x": (pa.float64(), lambda _: rng.choice([rng.random(), -1e300, 5e-324])),
        "word": (pa.string(), lambda _: rng.choice(words)),
        "text": (pa.string(), lambda i: f"{i} {rng.choice(words)}"),
        "blob": (pa.binary(), lambda _: rng.randbytes(rng.randrange(60))),
        "price": (pa.decimal128(18, 4), lambda _: generate_decimal(18, 4)),
        "wide": (pa.decimal128(38, 10), lambda _: generate_decimal(38, 10)),
        "day": (pa.date32(), lambda _: dt.date(rng.choice([1, 1000, 1581, 1969, 9999]), rng.randint(1, 12), 28)),
        "instant": (pa.timestamp("us", "UTC"), generate_instant),
        "wall": (pa.timestamp("us"), lambda i: generate_instant(i).replace(tzinfo=None)),
        "tags": (pa.list_(pa.int32()), generate_list),
        "attrs": (
            pa.map_(pa.string(), pa.list_(pa.int32())),
            lambda i: [(w, generate_list(i)) for w in words[: i % 3]],
        ),
        "home": (home, lambda i: {"city": make_nullable(rng.choice(words)), "zips": make_nullable(generate_list(i))}),
        "homes": (pa.list_(home), lambda i: [make_nullable({"city": "a", "zips": [i]}) for _ in range(i % 3)]),
    }
    columns = {
        name: pa.array([make_nullable(generate(i)) if i > 1000 else generate(i) for i in range(ROW_COUNT)], data_type)
        for name, (data_type, generate) in generators.items()
    }
    return pa.table({"id": pa.array(range(ROW_COUNT), pa.int64())} | columns)


@pytest.fixture(scope="module")
def rows() -> pa.Table:
    return generate_rows()


def assert_new_table_has_rows(mnt: Mount, name: str, file: Path, expected: pa.Table) -> None:
    (mnt / f"db/{name}").mkdir()
    shutil.copy(file, mnt / f"db/{name}")
    assert_table_has_rows(mnt / f"db/{name}", expected)


def assert_table_has_rows(table: Path, expected: pa.Table) -> None:
    actual = pa.concat_tables(read_file(path) for path in list_data_files(table)).sort_by("id")
    assert actual.column_names == expected.column_names
    for name in expected.column_names:
        assert actual[name].to_pylist() == expected[name].to_pylist(), name


def find_part(directory: Path) -> Path:
    (part,) = directory.glob("part-*")
    return part


def test_pyarrow_orc_creates_table(mnt: Mount, rows: pa.Table, tmp_path: Path, subtests: pytest.Subtests) -> None:
    for i, codec in enumerate(["uncompressed", "zlib", "snappy", "lz4", "zstd"]):
        with subtests.test(codec):
            pyarrow.orc.write_table(
                rows,
                tmp_path / f"{codec}.orc",
                compression=codec,
                file_version=["0.12", "0.11"][i % 2],
                dictionary_key_size_threshold=0.5 if i < 3 else 0,
                stripe_size=1024 if i % 4 == 1 else 64 << 20,
            )
            assert_new_table_has_rows(mnt, codec, tmp_path / f"{codec}.orc", rows)


def test_orc_nanoseconds_need_a_nanosecond_column(mnt: Mount, tmp_path: Path) -> None:
    nanos = pa.array([-(2**63) + 1, -1_500_000_001, -1, 1, 2**63 - 1], pa.int64())
    pyarrow.orc.write_table(pa.table({"id": range(5), "ts": nanos.cast(pa.timestamp("ns"))}), tmp_path / "a.orc")
    mnt.ctl("db", "create table micros (id bigint, ts timestamp_ntz)")
    with pytest.raises(OSError, match="Invalid argument"):
        shutil.copy(tmp_path / "a.orc", mnt / "db/micros")
    assert "is finer than the microseconds" in mnt.read_log()
    mnt.ctl("db", "create table nanos (id bigint, ts timestamp_ns) tblproperties ('format-version'='3')")
    shutil.copy(tmp_path / "a.orc", mnt / "db/nanos")
    (file,) = list_data_files(mnt / "db/nanos")
    assert read_file(file)["ts"].cast(pa.int64()).to_pylist() == nanos.to_pylist()


def test_spark_files_create_tables(
    mnt: Mount, spark: SparkSession, rows: pa.Table, tmp_path: Path, subtests: pytest.Subtests
) -> None:
    pq.write_table(rows, tmp_path / "rows.parquet")
    data_frame = spark.read.parquet(str(tmp_path / "rows.parquet")).coalesce(1)
    cases = [("orc", codec) for codec in ("zlib", "snappy", "lz4", "zstd")]
    cases += [(SPARK_AVRO, codec) for codec in ("deflate", "uncompressed", "snappy", "zstandard", "bzip2", "xz")]
    spark.conf.set("spark.sql.avro.datetimeRebaseModeInWrite", "LEGACY")
    try:
        for i, (source, codec) in enumerate(cases):
            with subtests.test(f"{source} {codec}"):
                start, end = (0, ROW_COUNT) if codec == "zlib" else (980, 1080)
                writer = data_frame.where(f"id >= {start} and id < {end}").write
                writer.format(source).save(str(tmp_path / f"t{i}"), compression=codec)
                assert_new_table_has_rows(mnt, f"t{i}", find_part(tmp_path / f"t{i}"), rows[start:end])
    finally:
        spark.conf.unset("spark.sql.avro.datetimeRebaseModeInWrite")


def test_orc_timestamps_do_not_depend_on_writer_zone(mnt: Mount, spark: SparkSession, tmp_path: Path) -> None:
    """Spark's timestamps are instants, and Hive's are wall-clock times. Hive's file has no extension."""
    hours = [-400_000, -5, 0, 448_785, 448_786, 454_496, 454_497, 454_498, 900_000]
    epoch = dt.datetime(1970, 1, 1, tzinfo=dt.UTC)
    instants = [epoch + dt.timedelta(hours=hour, microseconds=250_000 * (hour != 0)) for hour in hours]
    values = ", ".join(f"({i}, timestamp'{instant.isoformat()}')" for i, instant in enumerate(instants))
    query = f"select /*+ coalesce(1) */ * from values {values} t(id, ts)"
    time_zone = spark.sparkContext._jvm.java.util.TimeZone  # noqa: SLF001
    time_zone.setDefault(time_zone.getTimeZone("America/Los_Angeles"))
    try:
        spark.sql(query).write.orc(str(tmp_path / "spark"), compression="none")
    finally:
        time_zone.setDefault(time_zone.getTimeZone("UTC"))
    expected = pa.table({"id": range(len(hours)), "ts": instants})
    assert_new_table_has_rows(mnt, "spark", find_part(tmp_path / "spark"), expected)
    # Without Spark's key in its footer, the file is what Hive writes.
    hive_file = tmp_path / "000000_0"
    hive_file.write_bytes(find_part(tmp_path / "spark").read_bytes().replace(b"spark.version", b"other.version"))
    wall_clock = pyarrow.orc.read_table(hive_file)
    assert wall_clock["ts"][2].as_py() == dt.datetime.fromisoformat("1969-12-31T16:00")
    assert_new_table_has_rows(mnt, "hive", hive_file, wall_clock)


def test_iceberg_data_files_are_inputs(
    mnt: Mount, spark: SparkSession, catalog: str, warehouse: Path, rows: pa.Table, tmp_path: Path
) -> None:
    # Iceberg's writers use the proleptic calendar, and store a map with integer keys as an array in Avro.
    by_number = pa.array([[(i, "a")] for i in range(200)], pa.map_(pa.int32(), pa.string()))
    expected = rows.slice(900, 200).append_column("by_number", by_number)
    pq.write_table(expected, tmp_path / "rows.parquet")
    for name in ("orc", "avro"):
        writer = spark.read.parquet(str(tmp_path / "rows.parquet")).writeTo(f"{catalog}.source.{name}")
        writer.tableProperty("write.format.default", name).create()
        (file,) = (warehouse / "source" / name / "data").glob(f"*.{name}")
        assert_new_table_has_rows(mnt, name, file, expected)
