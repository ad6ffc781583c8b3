"""Random rows, and random predicates on them in the SQL that Spark and icefs share."""

import math
import random
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from decimal import Decimal
from typing import NamedTuple

import pyarrow as pa


class Column(NamedTuple):
    name: str
    sql_type: str
    arrow_type: pa.DataType
    values: Sequence[object]
    format_literal: Callable[..., str]
    # Literals that no value of the column's type equals, or that have another type.
    other_literals: Sequence[str]
    partition_fields: Sequence[str]


def format_string(value: str) -> str:
    return "'" + value.replace("'", "\\'") + "'"


def format_double(value: float) -> str:
    return f"{value!r}D" if math.isfinite(value) else f"double('{value}')"


LONG_PREFIX = "longer than a bound "
# U+FF5A sorts before the emoji in UTF-8, and after it in UTF-16.
STRINGS = ["", "a", "ab", "it's", "é", "日本", "\uff5a", "😀", LONG_PREFIX + "é", LONG_PREFIX]
TIMES = [
    datetime.fromisoformat(time).replace(tzinfo=UTC)
    for time in ("1969-12-31 23:59:59.999999", "1970-01-01", "2024-02-29 12", "2024-03-01", "2024-03-01 00:00:00.5")
]
FLOATS = [-math.inf, -1.5, -0.0, 0.0, 0.1, 2.0, math.inf, math.nan]
COLUMNS = [
    Column(
        "i", "int", pa.int32(), [-(2**31), -11, -1, 0, 1, 9, 10, 2**31 - 1], str,
        ["0.5", "1.0", "3000000000", "'9'"], ["i", "bucket(3, i)"],
    ),
    Column(
        "l", "bigint", pa.int64(), [-(2**62), -10, 0, 19, 20, 2**53 + 1, 2**62], str,
        ["-10.5", "9007199254740992", "2e1"], ["truncate(10, l)"],
    ),
    Column("f", "float", pa.float32(), FLOATS, format_double, ["0.1", "0.1F", "2"], []),
    Column("dbl", "double", pa.float64(), FLOATS, format_double, ["0.1", "0", "-1.5"], ["dbl"]),
    Column(
        "price", "decimal(9, 2)", pa.decimal128(9, 2), [Decimal(v) for v in ("-1.01", "0.00", "0.99", "1.00", "25.50")],
        str, ["1", "0.995", "-1.0100"], ["truncate(100, price)", "price"],
    ),
    Column(
        "wide", "decimal(30, 3)", pa.decimal128(30, 3), [Decimal(v) for v in ("-1e20", "-0.001", "0", "1e20")],
        lambda value: f"{value:f}", ["0.0005", "7"], ["bucket(2, wide)"],
    ),
    Column(
        "d", "date", pa.date32(), [time.date() for time in TIMES], lambda value: f"date '{value}'",
        ["'2024-03-01'", "timestamp '2024-02-29 12:00:00'"], ["d", "months(d)"],
    ),
    Column(
        "ts", "timestamp", pa.timestamp("us", "UTC"), TIMES,
        lambda value: f"timestamp '{value}'", ["'2024-03-01'", "date '1970-01-01'", "'2024-03-01 08:00:00+08:00'"],
        ["days(ts)", "hours(ts)", "years(ts)"],
    ),
    Column(
        "ntz", "timestamp_ntz", pa.timestamp("us"), [time.replace(tzinfo=None) for time in TIMES],
        lambda value: f"timestamp_ntz '{value}'", ["'2024-02-29 12:00:00'"], ["days(ntz)"],
    ),
    Column(
        "s", "string", pa.string(), STRINGS, format_string,
        ["'A'", "'日'", "'longer than a bo'"], ["s", "truncate(1, s)", "bucket(3, s)"],
    ),
    Column("b", "boolean", pa.bool_(), [False, True], str, [], ["b"]),
]  # fmt: skip
ARROW_SCHEMA = pa.schema([("id", pa.int32()), *((column.name, column.arrow_type) for column in COLUMNS)])
COLUMN_DEFINITIONS = "id int, " + ", ".join(f"{column.name} {column.sql_type}" for column in COLUMNS)


def generate_rows(rng: random.Random, ids: range) -> pa.Table:
    """Each column has few distinct values, so that column bounds often decide a predicate for a whole file."""
    columns = {"id": list(ids)}
    for column in COLUMNS:
        columns[column.name] = rng.choices(rng.choices([None, *column.values], k=rng.randint(1, 5)), k=len(ids))
    return pa.table(columns, schema=ARROW_SCHEMA)


def generate_predicate(rng: random.Random, columns: Sequence[Column], depth: int = 2) -> str:
    if depth == 0 or rng.random() < 0.3:
        return generate_comparison(rng, rng.choice(columns))
    left, right = (generate_predicate(rng, columns, depth - 1) for _ in range(2))
    return rng.choice([f"({left}) and ({right})", f"({left}) or ({right})", f"{left} or {right}", f"not ({left})"])


def generate_comparison(rng: random.Random, column: Column) -> str:
    def generate_literal() -> str:
        return "null" if rng.random() < 0.05 else column.format_literal(rng.choice(column.values))

    name, negation = column.name, rng.choice(["", "not "])
    operator = rng.choice(["=", "!=", "<>", "<", "<=", ">", ">=", "<=>"])
    comparisons = [
        f"{name} {operator} {generate_literal()}",
        f"{generate_literal()} {operator} {name}",
        f"{name} {operator} {rng.choice(column.other_literals or ['true'])}",
        f"{name} {negation}in ({', '.join(generate_literal() for _ in range(rng.randint(1, 4)))})",
        f"{name} {negation}between {generate_literal()} and {generate_literal()}",
        f"{name} is {negation}null",
    ]
    if column.sql_type == "string":
        value = str(rng.choice(column.values))
        comparisons += [f"{name} {negation}like {format_string(value[: rng.randint(0, len(value))] + '%')}"] * 3
    return rng.choice(comparisons)
