"""A table that Spark changes at random: rows, columns and partition fields."""

import itertools
import random
from collections.abc import Callable
from dataclasses import dataclass, field

from pyspark.sql import SparkSession

# Each type has few values, so that partitions and predicates match several rows.
LITERALS_BY_TYPE = {
    "int": ["-7", "0", "3", "12", "2147483647"],
    "bigint": ["-7", "3", "5000000000"],
    "float": ["0.1F", "-2.5F"],
    "double": ["0.1D", "1e300D"],
    "decimal(7,2)": ["-1.28", "0.00", "327.68"],
    "decimal(24,2)": ["-1.28", "1234567890123456789012.50"],
    "string": ["'a'", "'ab/c'", "'null'", "'地图 x'", "'50%'"],
    "boolean": ["true", "false"],
    "binary": ["X''", "X'00FF'"],
    "date": ["date'1969-12-31'", "date'2021-12-19'", "date'2021-11-30'"],
    "timestamp": ["timestamp'1969-12-31 23:59:59.999999'", "timestamp'2021-12-19 10:00:00'", "timestamp'2021-01-02'"],
    "timestamp_ntz": ["timestamp_ntz'2020-02-29 23:00:00'", "timestamp_ntz'2020-03-01 00:00:00.5'"],
}
TYPE_PROMOTIONS = {"int": "bigint", "float": "double", "decimal(7,2)": "decimal(24,2)"}
DATE_FORMATS_BY_TRANSFORM = {"years": "yyyy", "months": "yyyy-MM", "days": "yyyy-MM-dd", "hours": "yyyy-MM-dd-HH"}
NESTED_TYPE_TEMPLATES = {"struct": "{}", "array": "array<{}>", "map": "map<string,{}>"}
CHILD_PATH_PREFIXES = {"struct": "", "array": "element.", "map": "value."}


@dataclass(eq=False)
class Column:
    """A primitive, or a struct, an array of structs or a map to structs."""

    name: str
    type: str
    parent: Column | None = None
    children: list[Column] = field(default_factory=list)

    def format_path(self) -> str:
        return (
            f"{self.parent.format_path()}.{CHILD_PATH_PREFIXES[self.parent.type]}{self.name}"
            if self.parent
            else self.name
        )

    def format_sql_type(self) -> str:
        if not self.children:
            return self.type
        return NESTED_TYPE_TEMPLATES[self.type].format(
            f"struct<{','.join(f'{c.name}:{c.format_sql_type()}' for c in self.children)}>"
        )

    def generate_literal(self, rng: random.Random) -> str:
        def generate_struct() -> str:
            return "named_struct(" + ",".join(f"'{c.name}',{c.generate_literal(rng)}" for c in self.children) + ")"

        if rng.random() < 0.15:
            value = "null"
        elif self.type == "array":
            value = f"array({','.join(generate_struct() for _ in range(rng.randrange(3)))})"
        elif self.type == "map":
            value = f"map('k',{generate_struct()})"
        else:
            value = generate_struct() if self.children else rng.choice(LITERALS_BY_TYPE[self.type])
        return f"cast({value} as {self.format_sql_type()})"


@dataclass(eq=False)
class PartitionKey:
    """A partition field. For an identity field, transform and name are empty."""

    column: Column
    transform: str
    name: str

    def get_directory_name(self) -> str:
        return self.name or self.column.format_path()

    def format_sql(self) -> str:
        width = "" if self.transform in DATE_FORMATS_BY_TRANSFORM else "2, "
        return f"{self.transform}({width}{self.column.format_path()})" if self.transform else self.column.format_path()


class EvolvingTable:
    """A Spark table. Each call of run_random_statement applies one valid change to it."""

    def __init__(self, spark: SparkSession, catalog: str, format_version: int, seed: int) -> None:
        self.name = f"{catalog}.db.t"
        self.keys: list[PartitionKey] = []  # includes dropped fields
        self._spark, self._catalog, self._rng = spark, catalog, random.Random(seed)
        self._spec: list[PartitionKey] = []
        self._name_counter, self._next_row_id = itertools.count(), 0
        self._free_names: list[str] = []
        self._columns: list[Column] = []
        for kind in ["int", "string", "timestamp", "decimal(7,2)", *NESTED_TYPE_TEMPLATES]:
            self._columns.append(self._create_column(kind, None))
        columns = ", ".join(f"{c.name} {c.format_sql_type()}" for c in self._columns)
        modes = ", ".join(f"'write.{kind}.mode'='merge-on-read'" for kind in ("delete", "update"))
        granularity = self._rng.choice(["file", "partition"])
        spark.sql(
            f"create table {self.name} (id bigint not null, {columns}) tblproperties "
            f"('format-version'='{format_version}', 'write.delete.granularity'='{granularity}', {modes})"
        )
        spark.sql(self._insert_rows())

    def run_random_statement(self) -> str:
        choices: list[Callable[[], str | None]] = [
            self._insert_rows,
            self._insert_rows,
            self._delete_rows,
            self._update_rows,
        ]
        choices += [self._add_column, self._drop_column, self._rename_column, self._move_column, self._promote_column]
        choices += [self._add_key, self._add_key, self._drop_key]
        while not (statement := self._rng.choice(choices)()):
            pass
        self._spark.sql(statement)
        return statement

    def format_key_expression(self, key: PartitionKey) -> str:
        """Returns SQL for the text of a key's value, computed by Iceberg's Java library or by Spark."""
        if key.transform in DATE_FORMATS_BY_TRANSFORM:
            return f"date_format({key.column.format_path()}, '{DATE_FORMATS_BY_TRANSFORM[key.transform]}')"
        return f"cast({f'{self._catalog}.system.' if key.transform else ''}{key.format_sql()} as string)"

    def _list_all_columns(self) -> list[Column]:
        return [
            column for top_level_column in self._columns for column in [top_level_column, *top_level_column.children]
        ]

    def _get_siblings(self, column: Column) -> list[Column]:
        return column.parent.children if column.parent else self._columns

    def _is_partition_source(self, column: Column) -> bool:
        return any(column in (key.column, key.column.parent) for key in self.keys)

    def _pick_name(self) -> str:
        """Often returns a former column name, which must not expose that column's values."""
        if self._free_names and self._rng.random() < 0.7:
            return self._free_names.pop()
        return f"c{next(self._name_counter)}"

    def _create_column(self, type_name: str, parent: Column | None) -> Column:
        column = Column(self._pick_name(), type_name, parent)
        if type_name in NESTED_TYPE_TEMPLATES:
            column.children = [
                self._create_column(t, column) for t in ("int", self._rng.choice(list(LITERALS_BY_TYPE)))
            ]
        return column

    def _insert_rows(self) -> str:
        first_id, self._next_row_id = self._next_row_id, self._next_row_id + self._rng.randint(3, 9)
        rows = (
            ",".join([str(i), *(c.generate_literal(self._rng) for c in self._columns)])
            for i in range(first_id, self._next_row_id)
        )
        values = ", ".join(f"({row})" for row in rows)
        return f"insert into {self.name} select /*+ coalesce(1) */ * from values {values}"

    def _generate_predicate(self) -> str:
        return f"id % 5 = {self._rng.randrange(5)} and id >= {self._rng.randrange(self._next_row_id) // 2}"

    def _delete_rows(self) -> str:
        return f"delete from {self.name} where {self._generate_predicate()}"

    def _update_rows(self) -> str:
        column = self._rng.choice(self._columns)
        value = column.generate_literal(self._rng)
        return f"update {self.name} set {column.name} = {value} where {self._generate_predicate()}"

    def _add_column(self) -> str:
        parent = self._rng.choice([None, None, *(c for c in self._columns if c.children)])
        column = self._create_column(
            self._rng.choice([*LITERALS_BY_TYPE, *([] if parent else NESTED_TYPE_TEMPLATES)]), parent
        )
        self._get_siblings(column).append(column)
        return f"alter table {self.name} add column {column.format_path()} {column.format_sql_type()}"

    def _drop_column(self) -> str | None:
        column = self._rng.choice(self._list_all_columns())
        if self._is_partition_source(column) or len(self._get_siblings(column)) < 2:
            return None
        self._get_siblings(column).remove(column)
        self._free_names.append(column.name)
        return f"alter table {self.name} drop column {column.format_path()}"

    def _rename_column(self) -> str:
        column = self._rng.choice(self._list_all_columns())
        path, old_name, column.name = column.format_path(), column.name, self._pick_name()
        if not self._is_partition_source(column):  # Java keeps such a name for the partition field.
            self._free_names.append(old_name)
        return f"alter table {self.name} rename column {path} to {column.name}"

    def _move_column(self) -> str:
        column = self._rng.choice(self._list_all_columns())
        siblings = self._get_siblings(column)
        siblings.insert(0, siblings.pop(siblings.index(column)))
        return f"alter table {self.name} alter column {column.format_path()} {'first' if column.parent else 'after id'}"

    def _promote_column(self) -> str | None:
        column = self._rng.choice(self._list_all_columns())
        if column.type not in TYPE_PROMOTIONS:
            return None
        column.type = TYPE_PROMOTIONS[column.type]
        return f"alter table {self.name} alter column {column.format_path()} type {column.type}"

    def _add_key(self) -> str | None:
        column = self._rng.choice(self._list_all_columns())
        transforms = {"boolean": [""], "date": ["", "bucket", "years", "months", "days"], "binary": ["bucket"]}
        transforms |= dict.fromkeys(["timestamp", "timestamp_ntz"], ["bucket", *DATE_FORMATS_BY_TRANSFORM])
        transforms |= dict.fromkeys(["int", "bigint", "string", "decimal(7,2)"], ["", "bucket", "truncate"])
        if column.type not in transforms or (column.parent and column.parent.type != "struct"):
            return None
        if len(self._spec) == 2 or any(key.column is column for key in self._spec):
            return None
        transform = self._rng.choice(transforms[column.type])
        if any(key.column is column and key.transform == transform for key in self.keys):
            return None
        key = PartitionKey(column, transform, f"k{next(self._name_counter)}" if transform else "")
        self.keys.append(key)
        self._spec.append(key)
        return f"alter table {self.name} add partition field {key.format_sql()}" + (
            f" as {key.name}" if key.name else ""
        )

    def _drop_key(self) -> str | None:
        if not self._spec:
            return None
        key = self._spec.pop(self._rng.randrange(len(self._spec)))
        return f"alter table {self.name} drop partition field {key.format_sql()}"
