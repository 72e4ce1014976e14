"""After a cutover an index finds what a scan finds, or else no query uses it."""

import re

import pytest

from cutting import cutover_rig, serving
from findings import finding, run_with
from harness import majors
from harness.cluster import PORT, SUPERUSER
from rig import MakeRig, Rig, needs_major, slow

QUICK = ("--link", "--no-rehearsal")

INVALID = "SELECT indexrelid::regclass FROM pg_index WHERE NOT indisvalid ORDER BY 1"


def files(rig: Rig, database: str) -> dict[str, str]:
    return dict(line.split("|") for line in rig.old.psql(
        "SELECT relname, relfilenode FROM pg_class WHERE relkind = 'i'"
        " AND relnamespace = 'public'::regnamespace", database).splitlines())


def rebuilt(rig: Rig, database: str, before: dict[str, str]) -> set[str]:
    return {name for name, number in files(rig, database).items() if before.get(name) != number}


def psql_option(rig: Rig, option: str, database: str, sql: str) -> tuple[str, str]:
    return option, str(rig.old.psql_command("-h", rig.old.root, "-p", str(PORT), "-U", SUPERUSER,
                                            "-d", database, "-c", sql))


TEXT = """
    CREATE EXTENSION pg_trgm; CREATE EXTENSION ltree;
    CREATE TABLE town (name text PRIMARY KEY, path ltree, words tsvector);
    INSERT INTO town VALUES ('ÖREBRO', 'a.b');
    CREATE FUNCTION inner_fn(text) RETURNS tsvector IMMUTABLE LANGUAGE plpgsql
        AS $$BEGIN RETURN to_tsvector('simple', $1); END$$;
    CREATE FUNCTION outer_fn(text) RETURNS tsvector IMMUTABLE LANGUAGE plpgsql
        SET search_path = public AS 'BEGIN RETURN inner_fn($1); END';
    CREATE INDEX stale_words ON town USING gin (to_tsvector('simple', name));
    CREATE INDEX stale_wrapped ON town USING gin (outer_fn(name));
    CREATE INDEX stale_trigrams ON town USING gin (name gin_trgm_ops);
    CREATE INDEX stale_labels ON town USING gist (path);
    CREATE INDEX stale_normal ON town (normalize(name));
    CREATE INDEX stale_unicode ON town (lower(name COLLATE pg_c_utf8));
    CREATE INDEX sound_lower ON town (lower(name));
    CREATE INDEX sound_stored ON town USING gin (words);
    ALTER FUNCTION outer_fn RESET search_path;
"""
STEMS = """
    CREATE TABLE note (body text); INSERT INTO note VALUES ('added in an emergency');
    CREATE INDEX stale_stems ON note USING gin (to_tsvector('english', body));
    CREATE INDEX sound_simple ON note USING gin (to_tsvector('simple', body));
"""


@pytest.mark.parametrize("new", [18, slow(19)])
def test_text_search(make_rig: MakeRig, new: int) -> None:
    rig = cutover_rig(make_rig, *QUICK, pair=(majors.find(17), majors.find(new)))
    rig.old.psql("CREATE DATABASE icu TEMPLATE template0 LOCALE_PROVIDER icu ICU_LOCALE 'en-US'")
    rig.old.psql(TEXT, "icu")
    rig.old.psql(STEMS, "app")
    before = {database: files(rig, database) for database in ("icu", "app")}

    refused = run_with(rig, "--check")
    remedy = re.search(r'"icu" of the old server, run: (.*)', refused.output)
    assert refused.status == 1 and remedy, refused.output
    rig.old.psql(remedy[1], "icu")

    rig.add(*psql_option(rig, "--pause-command", "icu",
                         "CREATE INDEX stale_late ON town USING gist (name gist_trgm_ops)"))
    before["icu"]["stale_late"] = "last moment"
    outcome = rig.run()
    assert "public.town.words" in finding(outcome, "warnings", "tsvector values")["detail"]
    assert "rebuilding 8 indexes" in outcome.output
    for database, numbers in before.items():
        assert rebuilt(rig, database, numbers) == {name for name in numbers if "stale" in name}
        assert rig.old.psql(INVALID, database) == ""
    assert rig.old.psql("""SET enable_seqscan = off; SELECT count(*) FROM town
        WHERE to_tsvector('simple', name) @@ plainto_tsquery('simple', 'ÖREBRO')""", "icu") == "1"
    assert rig.old.psql("""SET enable_seqscan = off; SELECT count(*) FROM note
        WHERE to_tsvector('english', body) @@ plainto_tsquery('english', 'added emergency')""",
                        "app") == "1"


COLLATED = """
    CREATE EXTENSION btree_gist;
    CREATE COLLATION swedish (provider = icu, locale = 'sv', version = '1.2.3');
    CREATE TYPE span AS RANGE (subtype = text, collation = swedish);
    CREATE TABLE names (id int PRIMARY KEY, name text COLLATE swedish, plain text, spans span,
                        CONSTRAINT stale_excluded EXCLUDE USING gist (name WITH =));
    INSERT INTO names VALUES (1, 'å', 'z', '[a,b)');
    CREATE UNIQUE INDEX stale_unique ON names (name);
    CREATE INDEX stale_predicate ON names (id) WHERE plain COLLATE swedish > 'v';
    CREATE INDEX stale_range ON names (spans);
    CREATE INDEX sound_plain ON names (plain);
    CREATE MATERIALIZED VIEW seen AS SELECT name FROM names;
    CREATE INDEX stale_view ON seen (name);
    CREATE TABLE parts (id int, name text COLLATE swedish) PARTITION BY LIST (id);
    CREATE TABLE stale_part PARTITION OF parts DEFAULT; CREATE INDEX ON parts (name);

    CREATE FUNCTION fussy(text) RETURNS text IMMUTABLE LANGUAGE plpgsql AS $$BEGIN
        ASSERT NOT EXISTS (SELECT FROM public.hook); RETURN $1; END$$;
    CREATE INDEX failing ON names (fussy(name));
    INSERT INTO hook VALUES (1);
"""


def test_collations_rebuilt_after(make_rig: MakeRig) -> None:
    """The empty indexes only make the estimate long. One index fails, and stays invalid."""
    rig = cutover_rig(make_rig, *QUICK, "--timeout", "2")
    rig.old.psql(COLLATED + r"""
        SELECT 'CREATE INDEX ON stale_part (name)' FROM generate_series(1, 400) \gexec""", "app")
    refused = run_with(rig, "--check")
    assert refused.status == 1 and "--reindex=after" in refused.output, refused.output
    rig.old.psql(r"""SELECT 'DROP INDEX ' || relname FROM pg_class
                     WHERE relname ~ '^stale_part_name_idx[0-9]' \gexec""", "app")
    before = files(rig, "app")

    rig.add("--reindex=after", *psql_option(
        rig, "--resume-command", "app", f"\\copy ({INVALID}) TO '{rig.root}/invalid'"))
    outcome = run_with(rig, "--timeout", "60")
    assert (outcome.status, serving(rig)) == (3, rig.new.data), outcome.output
    assert set((rig.root / "invalid").read_text().split()) == {
        "stale_predicate", "stale_range", "stale_view", "stale_part_name_idx", "failing"}
    assert rebuilt(rig, "app", before) == {name for name in before if "stale" in name}
    assert rig.old.psql(INVALID, "app") == "failing"
    assert "REINDEX INDEX CONCURRENTLY public.failing;" in outcome.output
    assert rig.old.psql("SELECT collversion = pg_collation_actual_version(oid) FROM pg_collation"
                        " WHERE collname = 'swedish'", "app") == "t"


@pytest.mark.slow
def test_failure_before_does_not_stop_the_others(make_rig: MakeRig) -> None:
    rig = cutover_rig(make_rig, *QUICK)
    rig.old.psql(COLLATED, "app")
    before = files(rig, "app")
    outcome = rig.run(check=False)
    assert (outcome.status, rig.old.psql(INVALID, "app")) == (3, "failing"), outcome.output
    assert rebuilt(rig, "app", before) == {name for name in before if "stale" in name}


@pytest.mark.slow
def test_default_collation(make_rig: MakeRig) -> None:
    """jsonb compares its strings by it. A database without indexes must stop warning too."""
    needs_major(17, "a build with ICU")
    rig = cutover_rig(make_rig, *QUICK, pair=(majors.find(17), majors.default_pair()[1]))
    for name in "icu", "bare":
        rig.old.psql(f"CREATE DATABASE {name} TEMPLATE template0 LOCALE_PROVIDER icu"
                     " ICU_LOCALE 'sv' COLLATION_VERSION '1.2.3'")
    rig.old.psql("CREATE TABLE t (id int PRIMARY KEY, a text UNIQUE, b jsonb UNIQUE,"
                 ' c text COLLATE "C" UNIQUE)', "icu")
    before = files(rig, "icu")
    rig.run()
    assert rebuilt(rig, "icu", before) == {"t_a_key", "t_b_key"}
    assert rig.old.psql("SELECT count(*) FROM pg_database WHERE datcollversion = '1.2.3'") == "0"


@pytest.mark.slow
def test_hash_index_of_9_6(make_rig: MakeRig) -> None:
    rig = cutover_rig(make_rig, *QUICK, pair=(majors.find(9.6), majors.default_pair()[1]))
    rig.old.psql("CREATE INDEX hashed ON items USING hash (label)", "app")
    rig.run()
    assert rig.old.psql(f"INSERT INTO items (label) VALUES ('new'); {INVALID}", "app") == ""
