"""Before 10, a sequence is described by its own row, and many catalogs and settings are missing."""

import pytest

from harness import majors
from harness.majors import Major
from harness.sources import Source
from harness.store import Store
from rig import MakeRig, Rig, assert_replayed
from staging import assert_reused, staged, use_stage

# With enough tables, keys and large objects for the shortcuts that wait for a number of them.
VINTAGE = Source("vintage", r"""
    CREATE ROLE clerk;
    CREATE TYPE mood AS ENUM ('low', 'high');
    CREATE SEQUENCE unused START 7;
    CREATE SEQUENCE falling INCREMENT -3 MINVALUE -100 MAXVALUE 50 CYCLE;
    SELECT nextval('falling'), nextval('falling');
    CREATE SEQUENCE rewound;
    SELECT setval('rewound', 41, false);

    CREATE TABLE customers (id serial PRIMARY KEY, gone int, name text NOT NULL, feels mood);
    ALTER TABLE customers DROP COLUMN gone;
    INSERT INTO customers (name, feels)
        SELECT repeat(md5(i::text), i * 200), 'high' FROM generate_series(1, 50) i;
    SELECT format('CREATE TABLE orders%s (id bigserial PRIMARY KEY,'
                  ' customer int REFERENCES customers ON DELETE CASCADE)', i),
           format('INSERT INTO orders%s (customer) SELECT generate_series(1, %1$s)', i)
    FROM generate_series(1, 40) i \gexec

    CREATE TABLE events (id serial, day int NOT NULL CHECK (day > 0));
    CREATE TABLE noted (note text);
    CREATE TABLE early (CHECK (day < 10)) INHERITS (events);
    CREATE TABLE late (customer int) INHERITS (events, noted);
    ALTER TABLE late ADD FOREIGN KEY (customer) REFERENCES customers NOT VALID;
    INSERT INTO early (day) VALUES (1), (2);
    INSERT INTO late (day, note, customer) VALUES (20, 'late', 3);

    CREATE MATERIALIZED VIEW totals AS SELECT day, count(*) FROM events GROUP BY day;
    CREATE UNIQUE INDEX ON totals (day);
    CREATE MATERIALIZED VIEW pending AS SELECT name FROM customers WITH NO DATA;

    SELECT count(lo_from_bytea(500000 + i, convert_to('object ' || i, 'UTF8')))
    FROM generate_series(1, 300) i;
    ALTER LARGE OBJECT 500001 OWNER TO clerk;
    GRANT SELECT ON LARGE OBJECT 500002 TO clerk;
    COMMENT ON LARGE OBJECT 500003 IS 'kept';
""")

TRAFFIC = """
    SELECT nextval('falling'), nextval('unused');
    INSERT INTO customers (name) VALUES ('after staging');
    VACUUM FULL orders1;
    REFRESH MATERIALIZED VIEW totals;
    SELECT lo_unlink(500300), lo_from_bytea(600000, 'written after staging');
"""


@pytest.fixture
def pair() -> tuple[Major, Major]:
    return majors.find(9.6), majors.default_pair()[1]


def ask(rig: Rig) -> list[str]:
    with rig.new.running():
        return rig.new.psql("""
            SELECT nextval('unused'), nextval('falling'), nextval('rewound');
            SELECT (SELECT count(*) FROM events), (SELECT count(*) FROM totals);
            SELECT convert_from(lo_get(500002), 'UTF8')""", "app").splitlines()


@pytest.mark.parametrize("tool", ["hoist", "wrap"])
def test_upgrade(make_rig: MakeRig, pair: tuple[Major, Major], tool: str) -> None:
    rig = make_rig(VINTAGE, pair=pair, tool=tool)
    outcome = rig.run()
    if tool == "hoist":
        assert_replayed(outcome)
    rig.assert_equals_stock()
    assert ask(rig) == ["7|44|41", "3|3", "object 2"]


def test_staged_upgrade(store: Store, make_rig: MakeRig, pair: tuple[Major, Major]) -> None:
    rig = make_rig(staged(store, VINTAGE, TRAFFIC), ["--link"], pair=pair)
    use_stage(rig)
    assert_reused(rig.run())
    rig.assert_equals_stock()
    assert ask(rig) == ["8|41|41", "3|3", "object 2"]


def test_timeouts_are_lifted_in_a_message_of_their_own(make_rig: MakeRig) -> None:
    """Before 13 a statement timeout runs for a whole message, whatever SET it holds."""
    rig = make_rig(args=["--retain", "-o", "-c log_statement=all"],
                   pair=(majors.find(9.6), majors.default_pair()[1]))
    rig.run()
    messages = rig.upgrade.logs()["pg_upgrade_server.log"].split("statement: ")
    surveys = [message for message in messages if "COPY (SELECT 'r'::text" in message]
    assert surveys and not any("statement_timeout" in survey for survey in surveys)
