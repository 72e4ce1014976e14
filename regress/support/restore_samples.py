"""The databases and the parameters that the tests of pg_hoist restore share."""

from collections.abc import Callable
from pathlib import Path

import pytest

from rig import slow

Sample = Callable[..., Path]

COMPRESSIONS = ["none", "gzip", "lz4", "zstd"]
SMALL_SPOOL = {"PG_HOIST_SPOOL_MB": "1"}
BIG_ROWS = 6000

SAMPLE = rf"""
    CREATE SCHEMA shop AUTHORIZATION keeper; COMMENT ON SCHEMA shop IS 'schema';
    CREATE TYPE mood AS ENUM ('sad', 'glad');
    CREATE TABLE a_parent (id serial PRIMARY KEY, mood mood, note text, place regclass);
    INSERT INTO a_parent (mood, note, place) VALUES ('sad', E'tab\t line\n \\.', 'a_parent'),
        ('glad', 'žluťoučký', NULL), (NULL, '', NULL), (NULL, '\.', NULL);
    CREATE TABLE big (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, body text,
        parent int REFERENCES a_parent, twice int GENERATED ALWAYS AS (id * 2) STORED);
    INSERT INTO big (body, parent) SELECT md5(i::text), 1 FROM generate_series(1, {BIG_ROWS}) i;
    CREATE INDEX ON big (body); CREATE INDEX ON big (parent);
    CREATE TABLE empty (id int); CREATE TABLE no_columns (); INSERT INTO no_columns DEFAULT VALUES;
    CREATE TABLE shop."Odd ""name"";" (id int); INSERT INTO shop."Odd ""name"";" VALUES (1), (1);
    ALTER TABLE shop."Odd ""name"";" OWNER TO keeper;
    CREATE TABLE parted (id int) PARTITION BY HASH (id);
    CREATE TABLE part0 PARTITION OF parted FOR VALUES WITH (MODULUS 2, REMAINDER 0);
    CREATE TABLE part1 PARTITION OF parted FOR VALUES WITH (MODULUS 2, REMAINDER 1);
    INSERT INTO parted SELECT generate_series(1, 50);
    CREATE SEQUENCE unused START 7; CREATE SEQUENCE used; SELECT setval('used', 99);
    CREATE MATERIALIZED VIEW z_first AS SELECT count(*) AS n FROM big;
    CREATE MATERIALIZED VIEW a_second AS SELECT n + 1 AS n FROM z_first;
    CREATE VIEW totals AS TABLE a_second;
    CREATE FUNCTION spoil() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
    CREATE TRIGGER spoil BEFORE UPDATE ON big FOR EACH ROW EXECUTE FUNCTION spoil();
    GRANT SELECT ON big TO reader; COMMENT ON TABLE big IS 'table';
    ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO reader;
    SELECT lo_from_bytea(5000 + i, convert_to(repeat(md5(i::text), i * i), 'UTF8'))
    FROM generate_series(0, 30) i;
    ALTER LARGE OBJECT 5003 OWNER TO keeper; GRANT SELECT ON LARGE OBJECT 5004, 5005 TO reader;
    COMMENT ON LARGE OBJECT 5006 IS 'object';
"""

# Without keys, so that a row loaded twice would stay.
MATES = "".join(f"CREATE TABLE t{i} (id int); INSERT INTO t{i} VALUES (1), (2), ({i});"
                for i in range(10)) + "CREATE INDEX ON t5 (id);"

either_input = pytest.mark.parametrize("pipe", [False, True], ids=["file", "pipe"])
file_first = pytest.mark.parametrize("pipe", [False, slow(True)], ids=["file", "pipe"])
pipe_first = pytest.mark.parametrize("pipe", [slow(False), True], ids=["file", "pipe"])
