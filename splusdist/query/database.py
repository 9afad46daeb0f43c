"""A published run as SQL tables: `galaxies`, `aliases` and the side tables."""

import json
import re
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property, lru_cache
from itertools import compress
from weakref import WeakSet

import duckdb
import pyarrow as pa

from splusdist.core.errors import InputError
from splusdist.query.cone import Cone
from splusdist.query.rows import RowReader
from splusdist.stores.catalogue.schema import SEPARATION, copy_field_metadata
from splusdist.stores.run.derived import (
    NO_DERIVED_MESSAGE,
    build_derived_schema,
    list_derived_files,
)
from splusdist.stores.run.neighbours import NO_NEIGHBOURS_MESSAGE, list_neighbour_files
from splusdist.stores.run.published import Published
from splusdist.tables import sql

BATCH_ROWS = 65_536
# How to list the files of each side table, and what to report if it is missing or stale.
_SIDE_TABLES = {
    "neighbours": (list_neighbour_files, NO_NEIGHBOURS_MESSAGE),
    "derived": (list_derived_files, NO_DERIVED_MESSAGE),
}


class Database:
    """The SQL interface of one version.

    Each call uses its own cursor, so threads can share an instance and its footer cache.
    """

    def __init__(self, published: Published, row_reader: RowReader, low_memory: bool) -> None:
        self._published = published
        self._row_reader = row_reader
        self._low_memory = low_memory
        self._output_directory = directory = published.output_directory
        partitions = published.manifest.partitions
        self._cells = [partition.cell for partition in partitions]
        self._partition_urls = [directory.get_url(partition.rows_path) for partition in partitions]
        self._full_scan = sql.build_parquet_scan(self._partition_urls)
        self._aliases_url = directory.get_url(published.aliases_path)
        self._get_connection = lru_cache(2)(self._open_connection)  # with and without side tables
        self._connections_with_view: WeakSet[duckdb.DuckDBPyConnection] = WeakSet()
        self._view_lock = threading.Lock()

    def select_rows(
        self,
        expressions: Sequence[str],
        where: str | None,
        cone: Cone | None = None,
        suffix: str = "",
    ) -> pa.Table:
        """Evaluate `expressions` for the galaxies in `cone` that satisfy `where`.

        `where` is validated as user input. `expressions` and `suffix`, which ends the statement,
        are trusted SQL.
        """
        if not isinstance(where, str | None):
            raise InputError('`where` is a condition in SQL, such as "mag_r < 17"')
        conditions = [cone.condition_sql] if cone else []
        if where and where.strip():
            conditions.append(sql.validate_sql_expression(where))
        clauses = ""
        text_without_literals = re.sub("'[^']*'", "", f"{where} {suffix}")
        if sql.contains_identifier(text_without_literals, "novelty"):
            clauses += " LEFT JOIN (SELECT id, novelty FROM neighbours) USING (id)"
        if conditions:
            clauses += f" WHERE {' AND '.join(conditions)}"
        select = f"SELECT {', '.join(expressions)} FROM {self._build_scan(cone)} AS galaxies"
        with self._open_cursor(clauses, "where") as cursor:
            return cursor.sql(f"{select}{clauses} {suffix}").to_arrow_table()

    def execute_query(
        self, statement: str, cone: Cone | None, tables: Mapping[str, pa.Table]
    ) -> pa.Table:
        """Return the result of a user's SELECT. DuckDB materialises faster than it streams."""
        with self._open_relation(statement, cone, tables) as (relation, metadata_schema):
            table = relation.to_arrow_table()
        schema = copy_field_metadata(table.schema, metadata_schema)
        return pa.Table.from_arrays(table.columns, schema=schema)

    @contextmanager
    def stream_query(
        self, statement: str, cone: Cone | None, tables: Mapping[str, pa.Table]
    ) -> Iterator[pa.RecordBatchReader]:
        """Yield the result of a user's SELECT as a reader that is valid inside the context."""
        with (
            self._published.detect_expiry(),
            self._open_relation(statement, cone, tables) as (relation, metadata_schema),
        ):
            reader = relation.to_arrow_reader(BATCH_ROWS)
            schema = copy_field_metadata(reader.schema, metadata_schema)
            yield pa.RecordBatchReader.from_batches(schema, _iterate_batches(reader, schema))

    @contextmanager
    def _open_relation(
        self, statement: str, cone: Cone | None, tables: Mapping[str, pa.Table]
    ) -> Iterator[tuple[duckdb.DuckDBPyRelation, pa.Schema]]:
        """Yield the relation, and the schema of its columns that come from the catalogue as is."""
        with self._open_cursor(f"galaxies {statement}", "the query failed", cone, tables) as cursor:
            if [parsed.type.name for parsed in cursor.extract_statements(statement)] != ["SELECT"]:
                raise InputError("the query must be one SELECT, such as: SELECT id FROM galaxies")
            unmodified = self._find_unmodified_fields(cursor, statement, tables)
            relation = cursor.sql(statement)
            names = dict.fromkeys(relation.columns)
            fields = [unmodified[name] for name in names if name in unmodified]
            yield relation, pa.schema(fields, self._row_reader.schema.metadata)

    @contextmanager
    def _open_cursor(
        self,
        sql_text: str,
        error_context: str,
        cone: Cone | None = None,
        tables: Mapping[str, pa.Table] | None = None,
    ) -> Iterator[duckdb.DuckDBPyConnection]:
        """Yield a cursor with only the views and macros in `sql_text`: each takes milliseconds."""
        tables = tables or {}
        side_table_urls = {
            name: tuple(map(self._output_directory.get_url, list_files(self._published)))
            for name, (list_files, _) in _SIDE_TABLES.items()
            if sql.contains_identifier(sql_text, name)
        }
        if "derived" in map(str.lower, tables):  # release 0.1.0 allowed this name
            side_table_urls.pop("derived", None)
        views = self._build_view_queries(cone, side_table_urls)
        with sql.wrap_sql_errors(f"cannot read {self._output_directory.get_url()}"):
            connection = self._get_connection(sum(side_table_urls.values(), ()))
            cursor = connection.cursor()
        column_names = self._iterate_column_names(tables)
        with cursor, sql.wrap_sql_errors(error_context, column_names, sql_text):
            for name, query in views.items():
                if not sql.contains_identifier(sql_text, name):
                    continue
                if name == "galaxies" and not cone:
                    self._ensure_galaxies_view(connection, cursor, query)
                else:
                    cursor.execute(f"CREATE TEMP VIEW {name} AS {query}")
            for name, macro in sql.MACROS.items():
                if sql.contains_identifier(sql_text, name):
                    cursor.execute(f"CREATE TEMP MACRO {name}{macro}")
            for name, table in tables.items():
                if name.lower() in views:
                    raise InputError(f"the table name {name} is reserved: rename your table")
                cursor.register(name, table)
            with _wrap_missing_table_errors(error_context, [*views, *tables]):
                yield cursor

    def _build_view_queries(
        self, cone: Cone | None, side_table_urls: Mapping[str, Sequence[str]]
    ) -> dict[str, str]:
        galaxies = f"FROM {self._build_scan(cone)}"
        if cone:
            galaxies += f" SELECT *, {cone.separation_sql} AS separation WHERE {cone.condition_sql}"
        views = {
            "galaxies": galaxies,
            "aliases": f"FROM {sql.build_parquet_scan([self._aliases_url])}",
        }
        for name, urls in side_table_urls.items():
            if urls:
                views[name] = f"FROM {sql.build_parquet_scan(urls)}"
        return views

    def _ensure_galaxies_view(
        self, connection: duckdb.DuckDBPyConnection, cursor: duckdb.DuckDBPyConnection, query: str
    ) -> None:
        """Create the view of all partitions once per connection, since it lists every file."""
        with self._view_lock:
            if connection not in self._connections_with_view:
                cursor.execute(f"CREATE VIEW galaxies AS {query}")
                self._connections_with_view.add(connection)

    def _open_connection(self, side_table_urls: Sequence[str]) -> duckdb.DuckDBPyConnection:
        urls = [*self._partition_urls, self._aliases_url, *side_table_urls]
        return sql.connect_sandbox(urls, self._row_reader.remote_fs, self._low_memory)

    def _build_scan(self, cone: Cone | None) -> str:
        """Return the SQL table expression of the partitions that may overlap `cone`."""
        if cone is None:
            return self._full_scan
        urls = list(compress(self._partition_urls, cone.select_cells(self._cells)))
        if not urls:
            return f"(FROM {sql.build_parquet_scan(self._partition_urls[:1])} LIMIT 0)"
        return sql.build_parquet_scan(urls)

    def _iterate_column_names(self, tables: Mapping[str, pa.Table]) -> Iterator[str]:
        yield from self._row_reader.schema.names
        for table in tables.values():
            yield from table.column_names

    def _find_unmodified_fields(
        self, cursor: duckdb.DuckDBPyConnection, statement: str, tables: Mapping[str, pa.Table]
    ) -> dict[str, pa.Field]:
        """Return the fields whose metadata still apply: `radius / 60 AS radius` is not arcsec."""
        ((syntax_tree,),) = cursor.execute(
            f"SELECT json_serialize_sql({sql.quote_literal(statement)})"
        ).fetchall()
        if _has_computed_column_pattern(syntax_tree):
            return {}
        # Any name that remains once the column references are removed may be an alias.
        tree_without_references = re.sub(r'"column_names":\[.*?\]', "", syntax_tree).lower()
        redefined_names = set(re.findall(r'"(\w+)"', tree_without_references))
        redefined_names.update(name for table in tables.values() for name in table.column_names)
        fields = self._fields
        if sql.contains_identifier(statement, "derived"):
            fields = {field.name: field for field in build_derived_schema()} | fields
        return {name: field for name, field in fields.items() if name not in redefined_names}

    @cached_property
    def _fields(self) -> dict[str, pa.Field]:
        return {field.name: field for field in self._row_reader.schema.append(SEPARATION)}


@contextmanager
def _wrap_missing_table_errors(error_context: str, table_names: Sequence[str]) -> Iterator[None]:
    try:
        yield
    except duckdb.CatalogException as error:  # DuckDB reports the name only in the message
        match = re.search(r"Table with name (.+) does not exist", str(error))
        if not match:
            raise
        if side_table := _SIDE_TABLES.get(match[1].lower()):
            raise InputError(side_table[1]) from None
        raise InputError(
            f"{error_context}: no table is called {match[1]}; there are {', '.join(table_names)}"
        ) from None


def _has_computed_column_pattern(syntax_tree: str) -> bool:
    """Return whether a query has an expression such as `COLUMNS(...) / 60`, which keeps names."""
    select_items: list[dict] = []

    def collect_select_items(node: dict) -> dict:
        select_items.extend(node.get("select_list", ()))
        return node

    json.loads(syntax_tree, object_hook=collect_select_items)
    plain_pattern_count = sum(item.get("columns", False) for item in select_items)
    return syntax_tree.count('"columns":true') > plain_pattern_count


def _iterate_batches(reader: pa.RecordBatchReader, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
    try:
        for batch in reader:
            yield pa.RecordBatch.from_arrays(batch.columns, schema=schema)
    except (OSError, pa.ArrowException) as error:  # Arrow converts DuckDB's errors to these
        raise duckdb.Error(str(error)) from None
