"""Seeded changes to any schema, as a psql script.

The server picks each change's objects from its catalogs. A change that does not suit them fails,
and the script goes on.
"""

import random
from collections.abc import Iterator

from .random_schema import ROLES

_USER = "oid >= 16384"


def _relations(condition: str, second: str = "NULL") -> str:
    return (f"SELECT oid::regclass::text, {second}::text FROM pg_class c"
            f" WHERE {_USER} AND relpersistence <> 't' AND {condition}")


def _parts(catalog: str, table: str, name: str, condition: str = "true") -> str:
    return (f"SELECT {table}::regclass::text, quote_ident({name}) FROM {catalog}"
            f" WHERE {_USER} AND {condition}")


_PARENT = "(SELECT min(inhparent) FROM pg_inherits WHERE inhrelid = c.oid)::regclass"
_KEYED = (f"(SELECT conrelid::regclass FROM pg_constraint WHERE contype = 'p' AND {_USER}"
          " ORDER BY md5(concat(c.relname, conrelid::regclass)) LIMIT 1)")
_IS_CHILD = "oid IN (SELECT inhrelid FROM pg_inherits)"
_PLAIN = _relations("relkind = 'r'")
_RANGE = "FOR VALUES FROM ({n}) TO ({n} + 1)"

# For each query of two names: changes, in which %1$s and %2$s stand for them.
_CHANGES = {
    _relations("relkind = 'p'"): [
        f"CREATE TABLE {{w}} PARTITION OF %1$s {_RANGE}",
        f"CREATE TABLE s1.{{w}} PARTITION OF %1$s {_RANGE}; CREATE INDEX ON s1.{{w}} (ref)",
        f"CREATE TABLE {{w}} PARTITION OF %1$s {_RANGE} PARTITION BY RANGE (id);"
        f" CREATE TABLE {{w}}a PARTITION OF {{w}} {_RANGE}",
        "CREATE TABLE {w} (LIKE %1$s INCLUDING ALL);"
        f" ALTER TABLE %1$s ATTACH PARTITION {{w}} {_RANGE}",
        "CREATE TABLE {w} PARTITION OF %1$s DEFAULT"],
    _relations("relkind IN ('r', 'p') AND relispartition", _PARENT): [
        "DROP TABLE %1$s", "ALTER TABLE %2$s DETACH PARTITION %1$s",
        "ALTER TABLE %2$s DETACH PARTITION %1$s; DROP TABLE %1$s",
        "ALTER TABLE %1$s RENAME TO {w}", "CREATE INDEX ON %1$s (ref, id)",
        "ALTER TABLE %1$s ALTER ref SET DEFAULT 2"],
    _relations(f"relkind = 'r' AND NOT relispartition AND {_IS_CHILD}", _PARENT): [
        "DROP TABLE %1$s", "ALTER TABLE %1$s NO INHERIT %2$s",
        "CREATE TABLE {w} () INHERITS (%2$s)",
        "CREATE TABLE {w} (LIKE %2$s INCLUDING CONSTRAINTS); ALTER TABLE {w} INHERIT %2$s"],
    _relations("relkind IN ('r', 'p') AND NOT relispartition"): [
        "ALTER TABLE %1$s ADD {w} text", "ALTER TABLE %1$s ADD {w} int NOT NULL DEFAULT 3",
        "ALTER TABLE %1$s DROP c", "ALTER TABLE %1$s RENAME TO {w}", "DROP TABLE %1$s CASCADE",
        "ALTER TABLE %1$s RENAME TO {w}; CREATE TABLE %1$s (id int PRIMARY KEY, ref int)",
        "ALTER TABLE %1$s SET SCHEMA s1", "ALTER TABLE %1$s OWNER TO {role}",
        "ALTER TABLE %1$s ALTER ref DROP DEFAULT", "ALTER TABLE %1$s ALTER ref SET NOT NULL",
        "ALTER TABLE %1$s ENABLE ROW LEVEL SECURITY", "CREATE INDEX ON %1$s (ref, id)",
        "ALTER TABLE %1$s ADD UNIQUE (id, ref) DEFERRABLE", "ALTER TABLE %1$s ADD CHECK (id > -5)",
        "ALTER TABLE %1$s ADD CHECK (id > -6) NOT VALID",
        "CREATE TABLE {w} (id serial PRIMARY KEY, ref int REFERENCES %1$s)",
        "CREATE VIEW {w} AS SELECT id, ref FROM %1$s",
        "CREATE MATERIALIZED VIEW {w} AS SELECT id, ref FROM %1$s",
        "CREATE TRIGGER {w} AFTER UPDATE ON %1$s FOR EACH ROW EXECUTE PROCEDURE pass()",
        "CREATE POLICY {w} ON %1$s TO {role} USING (ref = 1)",
        "GRANT SELECT, DELETE ON %1$s TO {role}", "GRANT UPDATE (ref) ON %1$s TO {role}",
        "REVOKE ALL ON %1$s FROM {role}, PUBLIC CASCADE", "COMMENT ON TABLE %1$s IS ''{w}''",
        "COMMENT ON COLUMN %1$s.id IS ''{w}''", "COMMENT ON TABLE %1$s IS NULL"],
    _relations("relkind IN ('r', 'p')", _KEYED): [
        "ALTER TABLE %1$s ADD CONSTRAINT {w} FOREIGN KEY (ref) REFERENCES %2$s",
        "ALTER TABLE %1$s ADD FOREIGN KEY (ref) REFERENCES %2$s ON DELETE CASCADE"],
    _PLAIN: [
        "VACUUM FULL %1$s", "REINDEX TABLE CONCURRENTLY %1$s",
        "ALTER TABLE %1$s SET (fillfactor = 70)", "ALTER TABLE %1$s REPLICA IDENTITY FULL",
        "ALTER TABLE %1$s ALTER ref SET STATISTICS 7", "CREATE STATISTICS {w} ON id, ref FROM %1$s",
        "CREATE RULE {w} AS ON INSERT TO %1$s DO ALSO NOTIFY changed"],
    _relations("relkind IN ('i', 'I') AND relname !~ '^pg_toast'"): [
        "DROP INDEX %1$s", "ALTER INDEX %1$s RENAME TO {w}", "REINDEX INDEX CONCURRENTLY %1$s",
        "COMMENT ON INDEX %1$s IS ''{w}''"],
    _relations("relkind = 'v'"): [
        "DROP VIEW %1$s CASCADE", "ALTER VIEW %1$s RENAME TO {w}", "GRANT SELECT ON %1$s TO {role}",
        "ALTER VIEW %1$s SET (security_barrier)"],
    _relations("relkind = 'm'"): [
        "REFRESH MATERIALIZED VIEW %1$s", "DROP MATERIALIZED VIEW %1$s CASCADE"],
    _relations("relkind = 'S'"): [
        "ALTER SEQUENCE %1$s INCREMENT 9", "ALTER SEQUENCE %1$s RENAME TO {w}",
        "ALTER SEQUENCE %1$s OWNED BY NONE", "DROP SEQUENCE %1$s CASCADE",
        "GRANT USAGE ON SEQUENCE %1$s TO {role}"],
    _parts("pg_constraint", "conrelid", "conname", "conrelid <> 0 AND conislocal"): [
        "ALTER TABLE %1$s DROP CONSTRAINT %2$s", "ALTER TABLE %1$s RENAME CONSTRAINT %2$s TO {w}",
        "COMMENT ON CONSTRAINT %2$s ON %1$s IS ''{w}''"],
    _parts("pg_constraint", "conrelid", "conname", "contype = 'f'"): [
        "ALTER TABLE %1$s DROP CONSTRAINT %2$s", "ALTER TABLE %1$s VALIDATE CONSTRAINT %2$s"],
    # Stock cannot always upgrade a trigger that is disabled two levels below its own table.
    _parts("pg_trigger", "tgrelid", "tgname",
           "NOT tgisinternal AND tgrelid NOT IN (SELECT inhrelid FROM pg_inherits"
           " WHERE inhparent IN (SELECT inhrelid FROM pg_inherits))"): [
        "DROP TRIGGER %2$s ON %1$s", "ALTER TABLE %1$s DISABLE TRIGGER %2$s"],
    _parts("pg_policy", "polrelid", "polname"): ["DROP POLICY %2$s ON %1$s"],
    f"SELECT oid::regproc::text, NULL FROM pg_proc WHERE {_USER} AND proname ~ '^f[0-9]+$'": [
        "CREATE OR REPLACE FUNCTION %1$s(int) RETURNS int IMMUTABLE LANGUAGE sql"
        " AS ''SELECT $1 + 1 -- {w}''",
        "ALTER FUNCTION %1$s(int) OWNER TO {role}", "ALTER FUNCTION %1$s(int) COST 3",
        "REVOKE ALL ON FUNCTION %1$s(int) FROM PUBLIC, {role}",
        "CREATE FUNCTION {w}(x int) RETURNS int LANGUAGE sql AS ''SELECT %1$s(x)''"],
    f"SELECT oid::regtype::text, NULL FROM pg_type WHERE {_USER} AND typtype = 'e'": [
        "ALTER TYPE %1$s ADD VALUE ''{w}''", "ALTER TYPE %1$s ADD VALUE ''{w}'' BEFORE ''low''",
        "ALTER TYPE %1$s RENAME VALUE ''low'' TO ''{w}''", "ALTER TYPE %1$s OWNER TO {role}",
        "GRANT USAGE ON TYPE %1$s TO {role}"],
    f"SELECT oid::regtype::text, NULL FROM pg_type WHERE {_USER} AND typtype = 'd'": [
        "ALTER DOMAIN %1$s DROP NOT NULL", "COMMENT ON DOMAIN %1$s IS ''{w}''"],
    "SELECT quote_ident(nspname), NULL FROM pg_namespace WHERE nspname !~ '^(pg_|inform)'": [
        "GRANT CREATE ON SCHEMA %1$s TO {role}", "ALTER SCHEMA %1$s OWNER TO {role}",
        "ALTER DEFAULT PRIVILEGES IN SCHEMA %1$s GRANT INSERT ON TABLES TO {role}",
        "CREATE TABLE %1$s._a (id int NOT NULL, ref int)",
        "CREATE TABLE %1$s.a_b (id int, ref int, c int NOT NULL)",
        "CREATE SCHEMA {w}; CREATE TABLE {w}.t (id serial PRIMARY KEY, ref int, note text)"],
}

# What applications do all day. None of it changes a definition.
_TRAFFIC = {
    _PLAIN: ["TRUNCATE %1$s", "REINDEX TABLE %1$s", "VACUUM FREEZE %1$s", "ANALYZE %1$s",
             "UPDATE %1$s SET ref = 1", "CREATE TEMPORARY TABLE {w} (LIKE %1$s INCLUDING ALL)",
             "CREATE TEMPORARY VIEW {w} AS TABLE %1$s"],
    _relations("relkind = 'S'"): ["SELECT nextval(%1$L)", "SELECT setval(%1$L, 5, false)"],
    "SELECT oid::text, NULL FROM pg_largeobject_metadata": [
        "SELECT lo_unlink(%1$s)", "GRANT UPDATE ON LARGE OBJECT %1$s TO {role}",
        "ALTER LARGE OBJECT %1$s OWNER TO {role}", "COMMENT ON LARGE OBJECT %1$s IS ''{w}''"],
    "SELECT 'pg_temp', NULL": [
        "SELECT lo_from_bytea(0, ''{w}'')", "CREATE ROLE {w}", "ALTER ROLE {role} PASSWORD ''{w}''",
        "CREATE TYPE %1$s.{w} AS ENUM (''a''); COMMENT ON TYPE %1$s.{w} IS ''a''",
        "CREATE FUNCTION %1$s.{w}() RETURNS int LANGUAGE sql AS ''SELECT 1''",
        "CREATE TABLE %1$s.{w} (id serial PRIMARY KEY, note text); GRANT ALL ON {w} TO {role}"],
}

# The part of that which a switch to a stage must bear in its last moment. REINDEX would make an
# invalid index valid, and a large object may take its comment with it.
_LAST_MOMENT = {
    _PLAIN: [change for change in _TRAFFIC[_PLAIN] if not change.startswith("REINDEX")] + [
        "BEGIN; SELECT FROM %1$s FOR SHARE; SAVEPOINT s; UPDATE %1$s SET ref = 1; COMMIT",
        "BEGIN; TRUNCATE %1$s CASCADE; ROLLBACK", "DELETE FROM %1$s WHERE id > 1",
        "INSERT INTO %1$s (id) VALUES ({n})"],
    _relations("relkind = 'i'"
               " AND oid IN (SELECT indexrelid FROM pg_index WHERE indisvalid)"): [
        "REINDEX INDEX %1$s"],
    _relations("relkind = 'm' AND relispopulated"): ["REFRESH MATERIALIZED VIEW %1$s"],
    _relations("relkind = 'S'"): _TRAFFIC[_relations("relkind = 'S'")],
    "SELECT oid::text, NULL FROM pg_largeobject_metadata"
    " WHERE lomacl IS NULL AND obj_description(oid, 'pg_largeobject') IS NULL": [
        "SELECT lo_unlink(%1$s)", "ALTER LARGE OBJECT %1$s OWNER TO {role}",
        "SELECT lo_put(%1$s, 3000, ''{w}'')"],
    "SELECT 'pg_temp', NULL": [change for change in _TRAFFIC["SELECT 'pg_temp', NULL"]
                               if " ROLE " not in change],
}

_ROLE_CHANGES = {
    "SELECT quote_ident(rolname), quote_ident(current_database()) FROM pg_roles"
    f" WHERE {_USER}": [
        "CREATE ROLE {w} LOGIN PASSWORD ''{w}'' IN ROLE %1$s", "ALTER ROLE %1$s PASSWORD ''{w}''",
        "ALTER ROLE %1$s LOGIN CONNECTION LIMIT {n}", "ALTER ROLE %1$s SET work_mem = {n}",
        "ALTER ROLE %1$s IN DATABASE %2$s SET work_mem = {n}", "ALTER ROLE %1$s RESET ALL",
        "GRANT {role} TO %1$s", "REVOKE {role} FROM %1$s", "COMMENT ON ROLE %1$s IS ''{w}''",
        "GRANT CREATE ON DATABASE %2$s TO %1$s", "ALTER DATABASE %2$s OWNER TO %1$s"],
}


def _commands(seed: int, kinds: dict[str, list[str]], count: int | None) -> Iterator[str]:
    chance = random.Random(seed)
    every = [(query, change) for query, changes in kinds.items() for change in changes]
    chosen = chance.sample(every, len(every)) if count is None else chance.choices(every, k=count)
    for number, (query, change) in enumerate(chosen):
        word = f"{chance.choice('cmz')}{seed}m{number}x"
        text = change.format(w=word, n=2000 + 200 * seed + number, role=chance.choice(ROLES))
        yield (f"SELECT format('{text}', a, b) FROM ({query}) q (a, b)"
               f" ORDER BY md5(concat(a, b, '{word}')) LIMIT 1 \\gexec\n")


def changes(seed: int, count: int | None = None) -> list[str]:
    """So many psql commands, or one of each kind."""
    return list(_commands(seed, _CHANGES, count))


def traffic(seed: int, count: int | None = None) -> list[str]:
    return list(_commands(seed, _TRAFFIC, count))


def last_moment_traffic(seed: int, count: int) -> list[str]:
    return list(_commands(seed, _LAST_MOMENT, count))


def role_changes(seed: int, count: int) -> list[str]:
    return list(_commands(seed, _ROLE_CHANGES, count))


def forgiving(commands: list[str]) -> str:
    return "".join(["\\set ON_ERROR_STOP off\n", *commands, "\\set ON_ERROR_STOP on\n"])


def migration(seed: int) -> str:
    """A day in production."""
    count = random.Random(seed).choice([4, 10, 25])
    return forgiving(changes(seed, count) + traffic(seed + 5000, 8))
