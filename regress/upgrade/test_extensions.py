"""Real extensions, whose members pg_dump writes out one by one, against stock."""

from pathlib import Path

import pytest

from harness import majors
from harness.majors import Major
from harness.process import Command
from harness.sources import Source
from rig import MakeRig, assert_replayed

CONTRIB_NAMES = ("bloom", "btree_gin", "btree_gist", "citext", "cube", "dblink", "dict_int",
                 "earthdistance", "file_fdw", "hstore", "intarray", "isn", "lo", "ltree", "pg_trgm",
                 "pg_stat_statements", "pgcrypto", "postgres_fdw", "seg", "tablefunc",
                 "tsm_system_rows", "unaccent")
CONTRIB = Source("contrib", "".join(f"CREATE EXTENSION {name};" for name in CONTRIB_NAMES) + """
    CREATE TABLE mixed (name citext PRIMARY KEY, tags hstore, path ltree, ids int[], note text,
                        room int, during int4range, EXCLUDE USING gist (room WITH =,
                                                                        during WITH &&));
    INSERT INTO mixed SELECT 'Name' || i, hstore('k', i::text), ('a.b' || i)::ltree, ARRAY[i],
        md5(i::text), i, int4range(i, i + 1) FROM generate_series(1, 50) i;
    CREATE INDEX ON mixed USING gin (tags);
    CREATE INDEX ON mixed USING gist (path);
    CREATE INDEX ON mixed USING gin (ids gin__int_ops);
    CREATE INDEX ON mixed USING gin (note gin_trgm_ops);
    CREATE INDEX ON mixed USING bloom (room, note);
    REVOKE EXECUTE ON FUNCTION digest(text, text) FROM PUBLIC;
""")

PGVECTOR = Source("pgvector", """
    CREATE EXTENSION vector;
    CREATE TABLE points (id int PRIMARY KEY, v vector(3));
    INSERT INTO points SELECT i, ARRAY[i, i % 7, i % 3] FROM generate_series(1, 200) i;
    CREATE INDEX ON points USING hnsw (v vector_l2_ops) WITH (m = 8);
    CREATE INDEX ON points USING ivfflat (v vector_cosine_ops) WITH (lists = 2);
""")

POSTGIS = Source("postgis", """
    CREATE EXTENSION postgis;
    CREATE EXTENSION postgis_topology;
    INSERT INTO spatial_ref_sys (srid, auth_name) VALUES (900001, 'own');
    CREATE TABLE places (id int PRIMARY KEY, spot geometry(Point, 4326), area geography);
    INSERT INTO places SELECT i, ST_Point(i, i, 4326), ST_Point(i, 0, 4326)
    FROM generate_series(1, 80) i;
    CREATE INDEX ON places USING gist (spot);
    SELECT topology.CreateTopology('streets', 4326);
""")


def require(extension: str, *wanted: Major) -> None:
    for major in wanted:
        share = Command([major.program("pg_config"), "--sharedir"], Path("/")).run().stdout
        if not Path(share.strip(), "extension", f"{extension}.control").exists():
            pytest.skip(f"{extension} is not installed for PostgreSQL {major.number}")


def upgrade_and_ask(make_rig: MakeRig, source: Source, pair: tuple[Major, Major], sql: str) -> str:
    rig = make_rig(source, ["--link"], jobs=4, pair=pair)
    assert_replayed(rig.run())
    rig.assert_equals_stock()
    with rig.new.running({"enable_seqscan": "off"}):
        return rig.new.psql(sql, "app")


def test_contrib(make_rig: MakeRig) -> None:
    assert upgrade_and_ask(make_rig, CONTRIB, majors.default_pair(),
                           "SELECT path FROM mixed WHERE name = 'NAME7' AND tags ? 'k'") == "a.b7"


def test_pgvector(make_rig: MakeRig) -> None:
    pair = majors.find(16), majors.find(18)
    require("vector", *pair)
    assert upgrade_and_ask(make_rig, PGVECTOR, pair,
                           "SELECT id FROM points ORDER BY v <-> '[42,0,0]' LIMIT 1") == "42"


def test_postgis(make_rig: MakeRig) -> None:
    """Debian builds it for its own major only, which is therefore upgraded to itself."""
    debian = majors.find(15, debian=True)
    require("postgis", debian)
    assert upgrade_and_ask(make_rig, POSTGIS, (debian, debian), """
        SELECT id FROM places ORDER BY spot <-> ST_Point(42, 42, 4326) LIMIT 1;
        SELECT auth_name FROM spatial_ref_sys WHERE srid = 900001""") == "42\nown"
