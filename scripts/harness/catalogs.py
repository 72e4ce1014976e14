"""Queries that show the catalogs without the OIDs that pg_upgrade does not preserve.

They are generated from the server's own description of its catalogs, so every column of every
catalog is compared unless this file says why not.
"""

import json
from dataclasses import dataclass

from .cluster import NEUTRAL_SESSION, Cluster
from .majors import Major

FIRST_USER_OID = 16384


@dataclass(frozen=True)
class Query:
    """`sql` is a psql fragment that prints rows in COPY's text format."""

    name: str
    columns: tuple[str, ...]
    sql: str
    shared: bool = False


_LAYOUT = """
SELECT json_agg(json_build_array(c.relname, c.relisshared, (
    SELECT json_agg(json_build_array(a.attname, a.atttypid::regtype, k.pktable, k.is_array)
                    ORDER BY a.attnum)
    FROM pg_attribute a
    LEFT JOIN keys k ON k.fktable = c.oid AND k.fkcols = ARRAY[a.attname::text]
    WHERE a.attrelid = c.oid AND a.attnum > 0)) ORDER BY c.relname)
FROM pg_class c WHERE c.relnamespace = 'pg_catalog'::regnamespace AND c.relkind = 'r'
                      AND c.oid < 16384
"""
_KEYS = """WITH keys AS MATERIALIZED (
    SELECT * FROM pg_get_catalog_foreign_keys() WHERE pkcols = '{oid}')"""

_PRESERVED = {"pg_class", "pg_type", "pg_enum", "pg_authid", "pg_database", "pg_tablespace",
              "pg_largeobject_metadata"}

# OID columns whose catalog is named by another column.
_CLASS_OF = {"objid": "classid", "refobjid": "refclassid", "objoid": "classoid"}

# Of the thousands of rows that initdb makes, an upgrade changes only privileges and a few comments.
_ROWS = {
    "pg_aggregate": "aggfnoid::oid >= {user}",
    "pg_amop": "oid >= {user}",
    "pg_amproc": "oid >= {user}",
    "pg_attribute": "attrelid >= {user} OR attacl IS NOT NULL",
    "pg_cast": "oid >= {user}",
    "pg_collation": "oid >= {user}",
    "pg_constraint": "oid >= {user}",
    "pg_conversion": "oid >= {user}",
    "pg_depend": "objid >= {user} OR refobjid >= {user}",
    "pg_description": "objoid >= {user} OR classoid NOT IN ('pg_proc'::regclass,"
                      " 'pg_operator'::regclass, 'pg_collation'::regclass)",
    "pg_index": "indexrelid >= {user}",
    "pg_opclass": "oid >= {user}",
    "pg_operator": "oid >= {user}",
    "pg_opfamily": "oid >= {user}",
    "pg_proc": "oid >= {user} OR proacl IS NOT NULL",
    "pg_rewrite": "oid >= {user}",
    "pg_ts_config_map": "mapcfg >= {user}",
    "pg_type": "oid >= {user} OR typacl IS NOT NULL",
    # pg_hoist may ANALYZE the catalogs.
    "pg_statistic": "starelid >= {user}",
    # An object can be named only in its own database; rows of no database show up in all.
    "pg_shdepend": "dbid NOT IN (SELECT oid FROM pg_database WHERE datname <> current_database())",
}

_TRIGGER_NAME = "regexp_replace({}, '(_ConstraintTrigger_(?:[ac]_)?)[0-9]+', '\\1N')"

# Stored expressions hold OIDs and source offsets. Those not deparsed here are in the dump.
_VALUES = {
    "adbin": "pg_get_expr(adbin, adrelid)",
    "conbin": "pg_get_expr(conbin, conrelid)",
    "indexprs": "pg_get_expr(indexprs, indrelid)",
    "indpred": "pg_get_expr(indpred, indrelid)",
    "partexprs": "pg_get_expr(partexprs, partrelid)",
    "relpartbound": "pg_get_expr(relpartbound, t.oid)",
    "tgqual": "CASE WHEN tgqual IS NOT NULL THEN pg_get_triggerdef(t.oid) END",
    "tgname": f"CASE WHEN tgisinternal THEN {_TRIGGER_NAME.format('tgname')} ELSE tgname END",
    "roname": "coalesce((SELECT 'pg_<' || subname || '>' FROM pg_subscription s"
              " WHERE roname = 'pg_' || s.oid), roname)",
    "data": "md5(data)",
    **{size: f"CASE WHEN t.oid >= {FIRST_USER_OID} THEN {size} END"
       for size in ("relpages", "reltuples", "relallvisible", "relallfrozen")},
}


def _identity(catalog: str, oid: str) -> str:
    """A reference to nothing keeps its number, which then differs or at least stands out."""
    return (f"CASE WHEN {oid}::oid < {FIRST_USER_OID} THEN {oid}::oid::text ELSE coalesce("
            f"(pg_identify_object({catalog}, {oid}::oid, 0)).identity, 'missing ' || {oid}::oid)"
            " END")


def _trigger(oid: str) -> str:
    """With its number masked, an internal trigger is known by its constraint and function."""
    return (f"(SELECT concat_ws(' ', {_TRIGGER_NAME.format('g.tgname')}, 'on', g.tgrelid::regclass,"
            f""" 'for', {_identity("'pg_constraint'::regclass", 'g.tgconstraint')}, g.tgfoid::"""
            f"regproc) FROM pg_trigger g WHERE g.oid = {oid})")


def _reference(catalog: str, oid: str) -> str:
    return (f"coalesce(CASE WHEN {catalog} = 'pg_trigger'::regclass THEN {_trigger(oid)} END,"
            f" {_identity(catalog, oid)})")


def _value(column: str, kind: str, target: str | None, is_array: bool | None) -> str:
    if column in _VALUES:
        return _VALUES[column]
    if column in _CLASS_OF:
        return _reference(f"t.{_CLASS_OF[column]}", f"t.{column}")
    if kind == "pg_node_tree":
        return f"{column} IS NOT NULL"
    if target is None or target == "pg_largeobject_metadata":
        return f"t.{column}"
    catalog = f"'{target}'::regclass"
    if is_array:
        return (f"CASE WHEN {column} IS NOT NULL THEN ARRAY(SELECT {_identity(catalog, 'u.id')}"
                f" FROM unnest({column}) WITH ORDINALITY u (id, place) ORDER BY u.place) END")
    if target == "pg_class":
        return f"{column}::regclass"
    return (_reference if target == "pg_trigger" else _identity)(catalog, f"t.{column}")


def _select(name: str, values: dict[str, str], source: str, shared: bool = False) -> Query:
    return Query(name, tuple(values),
                 f"COPY (SELECT {', '.join(values.values())} FROM {source}) TO STDOUT;", shared)


def _each_relation(name: str, columns: tuple[str, ...], values: str, condition: str) -> Query:
    return Query(name, ("relation", *columns), f"""
        SELECT format('COPY (SELECT %L, {values} FROM ONLY %s t) TO STDOUT',
                      oid::regclass, oid::regclass)
        FROM pg_class WHERE oid >= {FIRST_USER_OID} AND {condition} \\gexec""")


ROWS = _each_relation("rows", ("count", "digest"),
                      'count(*), sum(hashtextextended(ROW(t.*)::text COLLATE "C", 0))',
                      "relkind IN ('r', 'm') AND relispopulated")

_DERIVED = [
    ROWS,
    _each_relation("sequences", ("last_value", "is_called"), "last_value, is_called",
                   "relkind = 'S'"),
    # Triggers fire in name order, and internal names end in an OID. Those are ordered as numbers:
    # where the counter gains a digit is chance, in stock too.
    _select("trigger order", {
        "trigger": _trigger("t.oid"),
        "place": "row_number() OVER (PARTITION BY tgrelid"
                 f""" ORDER BY {_VALUES["tgname"]} COLLATE "C", length(tgname), tgname)""",
    }, "pg_trigger t"),
    # The planner considers extended statistics in OID order.
    _select("extended statistics order", {
        "relation": "stxrelid::regclass", "stxname": "stxname",
        "place": "row_number() OVER (PARTITION BY stxrelid ORDER BY oid)",
    }, "pg_statistic_ext"),
    _select("replication slots",
            {name: name for name in ("slot_name", "plugin", "slot_type", "database", "two_phase")},
            "pg_replication_slots", shared=True),
]


def _generate(layout: str) -> list[Query]:
    queries = []
    for catalog, shared, columns in json.loads(layout):
        values = {column[0]: _value(*column) for column in columns
                  if column[0] != "oid" or catalog in _PRESERVED}
        rows = _ROWS.get(catalog, "true").format(user=FIRST_USER_OID)
        queries.append(_select(catalog, values, f"{catalog} t WHERE {rows}",
                               shared and catalog != "pg_shdepend"))
    return queries + _DERIVED


_generated: dict[Major, list[Query]] = {}


def queries(cluster: Cluster) -> list[Query]:
    """For a running cluster of 14 or later."""
    if cluster.major not in _generated:
        _generated[cluster.major] = _generate(cluster.psql(_KEYS + _LAYOUT, env=NEUTRAL_SESSION))
    return _generated[cluster.major]
