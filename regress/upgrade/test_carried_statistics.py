"""--carry-statistics: pg_stats and the plans come out as they were."""

import re

import pytest

from harness import majors
from harness.cluster import Cluster
from harness.health import check_health
from harness.snapshot import take_snapshot
from harness.sources import Source
from harness.store import Store
from rig import MakeRig, slow
from staging import LATE_ROLE, assert_reused, staged, use_stage

VARIED = Source("varied", r"""
    CREATE EXTENSION citext;
    CREATE COLLATION own (LOCALE = 'C');
    CREATE TYPE mood AS ENUM ('sad', 'fine'); CREATE TYPE pair AS (a int, b text);
    CREATE TYPE span AS RANGE (SUBTYPE = float8);
    CREATE DOMAIN small AS int; CREATE DOMAIN smaller AS small;
    CREATE TABLE t (gone int, n int, word text COLLATE own, name citext, feeling mood, both_ pair,
                    list int[], words text[] COLLATE own, doc tsvector, during span, few smaller,
                    at timestamptz, price money, shape box, rights xid, body jsonb);
    ALTER TABLE t DROP gone;
    INSERT INTO t SELECT i, 'w' || i % 50, E'N\t\\"' || i % 9, (enum_range(NULL::mood))[i % 2 + 1],
        ROW(i % 3, 'x')::pair, ARRAY[i % 7, i % 11], ARRAY['a' || i % 5],
        to_tsvector('simple', 'a b' || i % 13), span(i, i + i % 5 + 0.1), i % 4,
        '2020-01-01'::timestamptz + i * interval '1 h', i % 6, box(point(i, i)), '7',
        jsonb_build_object('k', i % 3) FROM generate_series(1, 2000) i;
    CREATE INDEX ON t ((n % 10), lower(word));
    CREATE INDEX ON t USING gin (to_tsvector('simple', word));
    CREATE INDEX ON t USING hash (upper(word));
    CREATE INDEX ON t USING hash ((n::int8 % 7));
    CREATE TABLE heir () INHERITS (t); INSERT INTO heir (n) VALUES (1), (1);
    CREATE MATERIALIZED VIEW m AS SELECT n % 3 AS k FROM t;
    ALTER DOMAIN small ADD CHECK (VALUE < 0) NOT VALID;
""")

STATISTICS = """
    SET extra_float_digits = 0; SET TIME ZONE 0;
    SELECT tablename, attname, inherited, null_frac, avg_width, n_distinct, most_common_vals,
        most_common_freqs, histogram_bounds, correlation, most_common_elems, most_common_elem_freqs,
        elem_count_histogram FROM pg_stats WHERE schemaname = 'public' ORDER BY 1, 2, 3;
    SELECT starelid, staattnum, stainherit, stakind1, stakind2, stakind3, staop1::regoperator,
        staop2::regoperator, stavalues1, stavalues2, stanumbers1 FROM pg_statistic
    WHERE starelid >= 16384 ORDER BY 1, 2, 3;
    SELECT relname, relpages, reltuples, relallvisible FROM pg_class
    WHERE relnamespace = 2200 AND reltuples > 0 ORDER BY 1;
"""
PLANS = "".join(f"EXPLAIN SELECT 1 FROM t WHERE {condition};" for condition in (
    "n < 77", "word = 'w7'", "word > 'w3'", "name = 'n'", "feeling = 'sad'", "few = 2",
    "list @> '{3}'", "words @> '{a1}'", "doc @@ 'b3'", "during && span(5, 90)", "n % 10 = 3",
    "both_ = ROW(1, 'x')::pair", "upper(word) = 'W7'", "to_tsvector('simple', word) @@ 'w7'"))


def read(cluster: Cluster, plans: bool) -> str:
    with cluster.running():
        # The cost of an index scan depends on the major, and the rows that it expects do not.
        return re.sub(r"cost=\S+", "", cluster.psql(STATISTICS + PLANS * plans, "app"))


@pytest.mark.parametrize("old, new", [pytest.param(15, 17, marks=pytest.mark.sanitize),
                                      slow(10, 15), slow(13, 16), slow(17, 17)])
def test_statistics_and_plans(make_rig: MakeRig, old: int, new: int) -> None:
    rig = make_rig(VARIED, ["--carry-statistics"], pair=(majors.find(old), majors.find(new)))
    before = read(rig.old, old >= 15)
    assert rig.run().report["warnings"] == []
    assert before.count("\n") > 60 and read(rig.new, old >= 15) == before
    with rig.new.running():
        assert "rows=" in rig.new.psql(PLANS, "app")
    check_health(rig.new, take_snapshot(rig.new))


@pytest.mark.slow
def test_into_a_reused_database(store: Store, make_rig: MakeRig) -> None:
    pair = majors.find(15), majors.find(17)
    source = staged(store, VARIED, LATE_ROLE + "UPDATE t SET n = n % 5; ANALYZE", new=pair[1])
    rig = make_rig(source, ["--carry-statistics"], pair=pair)
    use_stage(rig)
    before = read(rig.old, True)
    assert_reused(rig.run())
    assert read(rig.new, True) == before


@pytest.mark.slow
def test_values_that_cannot_be_read_back_are_a_warning(make_rig: MakeRig) -> None:
    source = Source("refused", """
        CREATE TABLE t AS SELECT 1 FROM generate_series(1, 9); ANALYZE t;
        UPDATE pg_statistic SET stavalues1 = array_in('{x}', 'text'::regtype, -1)
        WHERE starelid = 't'::regclass;""", analyze=False)
    rig = make_rig(source, ["--carry-statistics"], pair=(majors.find(15), majors.find(17)))
    [warning] = rig.run().report["warnings"]
    assert "could not import statistics" in warning["message"]
