"""DuckDB with no way to a file or a network, and what a statement uses."""

import contextlib
import json
import re
import tempfile
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

from cas.errors import BadInputError, missing_extra
from cas.store.store import Store

try:
    import duckdb
except ImportError:
    raise missing_extra("SQL", "sql") from None

__all__ = ["Connection", "Failure", "Statement", "connected", "engines", "explained", "parse"]

Connection: TypeAlias = duckdb.DuckDBPyConnection
Failure = duckdb.Error

_TABLE_FUNCTIONS = ("range", "generate_series", "unnest", "repeat", "repeat_row", "json_each", "json_tree")
# DuckDB's own list lacks these, or calls them steady.
_UNSTEADY = {"current_timestamp", "current_time", "localtime", "localtimestamp", "age", "reservoir_quantile"}
_FUNCTIONS = """
    select function_name, bool_and(stability <> 'CONSISTENT'), string_agg(macro_definition, ' ')
    from duckdb_functions() where function_type in ('scalar', 'macro') and function_name <> 'error' group by all
"""


def engines() -> dict[str, str]:
    return {"duckdb": duckdb.__version__}


@contextlib.contextmanager
def connected(store: Store) -> Iterator[Connection]:
    """Only one thread gives rows in one order, whatever the statement leaves open."""
    off = ("autoinstall_known_extensions", "autoload_known_extensions", "python_enable_replacements")
    config: dict[str, Any] = dict.fromkeys(off, False) | {"arrow_lossless_conversion": True}
    with (
        tempfile.TemporaryDirectory(dir=store.scratch_folder() if store.writable else None) as spill,
        duckdb.connect(config=config | {"temp_directory": spill, "threads": 1}) as connection,
    ):
        for setting in (
            "TimeZone = 'UTC'",
            "Calendar = 'gregorian'",
            "enable_external_access = false",
            "lock_configuration = true",
        ):
            connection.execute(f"set global {setting}").fetchall()
        try:
            yield connection
        except duckdb.Error as error:
            raise explained(error) from None


def explained(error: Exception, fields: Sequence[str] = ()) -> BadInputError:
    cause = " ".join(str(error).partition("\n\nLINE")[0].partition("Candidate functions")[0].split())
    hint = None
    if fields and ("not found in FROM" in cause or "does not have a column" in cause):
        cause = cause.partition(" Candidate")[0]
        hint = f"the rows have {', '.join(list(dict.fromkeys(fields))[:30])}; a text needs 'single quotes'"
    elif "VARCHAR" in cause or "Could not convert string" in cause:
        hint = "a cell of CSV is a string: compare it as try_cast(FIELD as double)"
    return BadInputError(cause[:600], hint)


class Statement(NamedTuple):
    tables: list[str]
    """One for each time that it names one."""
    columns: set[str] | None
    """All that may name one, as they were typed. None if it may use any."""
    unsteady: str | None
    """Something that would give another result the next time."""


def _nodes(value: Any, own_tables: frozenset[str] = frozenset()) -> Iterator[tuple[dict[str, Any], frozenset[str]]]:
    """Each with the names that a WITH has given there."""
    if isinstance(value, dict):
        for entry in value.get("cte_map", {}).get("map", ()):
            yield from _nodes(entry["value"], own_tables)
            own_tables |= {entry["key"].lower()}
        own_tables |= {value["cte_name"].lower()} if value.get("type") == "RECURSIVE_CTE_NODE" else set()
        yield value, own_tables
        value = [item for key, item in value.items() if key != "cte_map"]
    for item in value if isinstance(value, list) else ():
        yield from _nodes(item, own_tables)


def parse(connection: Connection, sql: str) -> Statement:
    [(text,)] = connection.execute("select json_serialize_sql(?, skip_null := true)", [sql]).fetchall()
    if (tree := json.loads(text))["error"] and tree["error_type"] == "parser":
        raise BadInputError(
            f"the SQL is broken: {tree['error_message']}", 'a NAME needs double quotes, as in "a/b:train"'
        )
    if tree["error"] or len(tree["statements"]) != 1:
        hint = "a PIVOT needs its values listed, with IN" if "pivot" in sql.lower() else None
        raise BadInputError("the SQL must be one SELECT", hint)
    tables, columns, called, wholes, is_drawn = [], set[str](), set[str](), set[str](), False
    for node, own_tables in _nodes(tree["statements"]):
        kind = node.get("type") if isinstance(node.get("type"), str) else None
        if kind == "BASE_TABLE":
            name = ".".join(filter(None, (node.get(part) for part in ("catalog_name", "schema_name", "table_name"))))
            if name != node["table_name"]:
                raise BadInputError(f"{name} needs double quotes", f'from "{name}"')
            tables += [name] * (name.lower() not in own_tables)
            wholes |= {name.lower(), node.get("alias", "").lower()}
        elif kind == "TABLE_FUNCTION" and (name := node["function"].get("function_name")) not in _TABLE_FUNCTIONS:
            raise BadInputError(
                f"SQL reaches only the store, so it has no {name}()", "`cas add` the file, and name its ref"
            )
        if (
            kind in ("STAR", "POSITIONAL_REFERENCE", "PIVOT")
            or node.get("ref_type") == "NATURAL"
            or node.get("column_name_alias")
        ):
            columns.add("*")
        names = [*node.get("column_names", ()), *node.get("using_columns", ())]
        columns.update(names, ["*" + names[0].lower()] if len(names) == 1 else ())
        called.update(
            [node["function_name"].lower()] if "function_name" in node and not node.get("is_operator") else ()
        )
        is_drawn |= "sample_size" in node and node.get("seed", -1) == -1
    takes_all = "*" in columns or any(f"*{name}" in columns for name in wholes)
    bare = {name for name in map(str.lower, columns) if name.startswith(("current_", "localtime"))}
    unsteady = "a sample with no seed" if is_drawn else _unsteady(connection, called | bare)
    return Statement(tables, None if takes_all else {name for name in columns if name[:1] != "*"}, unsteady)


def _unsteady(connection: Connection, called: set[str]) -> str | None:
    known = {name: facts for name, *facts in connection.execute(_FUNCTIONS).fetchall()} if called else {}
    for name in (waiting := sorted(called)):  # it grows meanwhile
        is_unsteady, definition = known.get(name, (False, None))
        if is_unsteady or name in _UNSTEADY:
            return f"{name}()"
        waiting += sorted(set(re.findall(r"\w+", definition or "")).difference(waiting))
    return None
