"""The few statements that PostgreSQL and SQLite spell differently.

A batch travels as one JSON parameter. That costs a fraction of one parameter per value, and the
statement is the same whatever the batch's size.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import msgspec
from sqlalchemy import (
    JSON,
    Column,
    ColumnElement,
    Integer,
    Select,
    Table,
    Text,
    any_,
    bindparam,
    cast,
    column,
    func,
    literal_column,
    select,
    true,
)
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.sql import FromClause

_encoder = msgspec.json.Encoder()
# A name to give a value later, or a value that is bound already.
Parameter = str | ColumnElement[str]


def as_json(values: object) -> str:
    return _encoder.encode(values).decode()


class Dialect:
    def __init__(self, name: str) -> None:
        self.is_postgres = name == "postgresql"

    def insert(self, table: Table) -> postgresql.Insert | sqlite.Insert:
        """An insert that has `on_conflict_do_update` and `on_conflict_do_nothing`."""
        return postgresql.insert(table) if self.is_postgres else sqlite.insert(table)

    def records(self, parameter: str, columns: Iterable[Column[Any]]) -> FromClause:
        """The parameter, a JSON array of objects, as a table."""
        if self.is_postgres:
            typed = [column(c.name, _plain_type(c)) for c in columns]
            rows = func.json_to_recordset(_json(parameter)).table_valued(*typed)
            return rows.render_derived(name="batch", with_types=True)
        each = self._values(parameter)
        fields = [
            func.json_extract(each.c.value, literal_column(f"'$.{c.name}'")).label(c.name)
            for c in columns
        ]
        return select(*fields).subquery("batch")

    def one_of(self, target: ColumnElement[Any], parameter: Parameter) -> ColumnElement[bool]:
        """Whether the text column is in the parameter, a JSON array."""
        values = select(self._values(parameter).c.value)
        if self.is_postgres:
            # Unlike IN, this leaves no join for stale statistics to turn quadratic.
            return target == any_(func.array(values.scalar_subquery()))
        return target.in_(values)

    def first_of_each(self, query: Select[Any], target: Column[Any], parameter: str) -> Select[Any]:
        """Run an ordered, limited query of one table for each value in the parameter."""
        values = self._values(parameter)
        query = query.where(target == values.c.value)
        if self.is_postgres:
            found = query.correlate(values).lateral()
            return select(found).select_from(values.join(found, true()))
        outer = target.table.alias("found")
        rowids = query.with_only_columns(literal_column(f"{target.table.name}.rowid", Integer))
        matches = literal_column("found.rowid").in_(rowids.correlate(values))
        columns = [outer.c[name] for name in query.selected_columns.keys()]  # noqa: SIM118
        return select(*columns).select_from(values.join(outer, matches))

    def upsert(
        self,
        table: Table,
        names: Sequence[str],
        *,
        defaults: Mapping[str, Any] | None = None,
        only_if_same: str | None = None,
    ) -> postgresql.Insert | sqlite.Insert:
        """Write the JSON objects in :batch as rows of :automation, replacing what is there."""
        batch = self.records("batch", [table.c[name] for name in names])
        values = [
            func.coalesce(batch.c[name], literal_column(str(defaults[name])))
            if defaults and defaults.get(name) is not None
            else batch.c[name]
            for name in names
        ]
        automation = bindparam("automation", type_=table.c.automation.type)
        # Without a WHERE, SQLite reads ON CONFLICT as part of a join.
        rows = select(automation, *values).where(true())
        insert = self.insert(table).from_select(["automation", *names], rows)
        same = None
        if only_if_same is not None:
            same = table.c[only_if_same] == insert.excluded[only_if_same]
        return insert.on_conflict_do_update(
            index_elements=list(table.primary_key),
            set_={name: insert.excluded[name] for name in names if not table.c[name].primary_key},
            where=same,
        )

    def _values(self, parameter: Parameter) -> FromClause:
        if self.is_postgres:
            return func.json_array_elements_text(_json(parameter)).table_valued("value")
        return func.json_each(_text(parameter)).table_valued("value")


def _text(parameter: Parameter) -> ColumnElement[Any]:
    return bindparam(parameter, type_=Text) if isinstance(parameter, str) else parameter


def _json(parameter: Parameter) -> ColumnElement[Any]:
    return cast(_text(parameter), JSON)


def _plain_type(of: Column[Any]) -> Any:
    return Text if isinstance(of.type, Text) else of.type
