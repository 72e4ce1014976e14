"""Seeded schemas that combine what makes the order of a restore matter.

Every table has the columns id and ref, and a row with id 1. Every ref is 1, so that any table can
refer to any other that has a key.
"""

import random
from dataclasses import dataclass

from .sources import Source

ROLES = ["alice", "bob", '"Carol C"']
SCHEMAS = ["public", "s1", '"S 2"']

# Names that compete for the names of array types and of NOT NULL constraints.
_CLASHING = ["a", "_a", "__a", "a_1", "_a_1", "a_b", "a_b_c", "_a_b", "b", "_b", "b_2", "A",
             *(prefix + "long" * 15 + end for prefix in ("", "_") for end in ("", "1", "2")),
             *("\u00e9" * 30 + end for end in ("x", "y"))]
_COLUMNS = ["c", "b_c", "d", "c_d", "b_c_d", "b_id", "wide" * 12]
_BUILT_IN = [("int", "7"), ("text", "'seven'"), ("numeric(8, 2)", "7.5"), ("int[]", "'{7}'")]
_IDS = 1000


@dataclass(frozen=True)
class _Table:
    name: str
    keyed: bool = True
    partitioned: bool = False


class _Generator:
    def __init__(self, seed: int, major: int) -> None:
        self.random = random.Random(seed)
        # Keys and triggers on partitioned tables, default partitions and generated columns.
        self.modern = major >= 12
        self.statements: list[str] = []
        self.taken: set[tuple[str, str]] = set()
        self.counter = 0
        self.types = list(_BUILT_IN)
        self.functions: list[str] = []
        self.sequences: list[str] = []
        self.tables: list[_Table] = []
        self.views: list[str] = []
        self.heirs_and_partitions: list[str] = []

    def emit(self, statement: str) -> None:
        self.statements.append(statement + ";")

    def chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def word(self) -> str:
        """Unique, and sorted by pg_dump in another order than that of creation."""
        self.counter += 1
        return f"{self.random.choice('cmz')}{self.counter}x"

    def name(self, clash: float = 0.4) -> str:
        schema = self.random.choices(SCHEMAS, [4, 1, 1])[0]
        name = self.random.choice(_CLASHING)
        if not self.chance(clash) or (schema, name) in self.taken:
            name = self.word()
        self.taken.add((schema, name))
        return f'{schema}."{name}"'

    def decorate(self, kind: str, name: str, privilege: str) -> None:
        if self.chance(0.3):
            self.emit(f"ALTER {kind} {name} OWNER TO {self.random.choice(ROLES)}")
        if self.chance(0.2):
            self.emit(f"COMMENT ON {kind} {name} IS 'it''s {self.word()}; \\'")
        for role in self.random.sample([*ROLES, "PUBLIC"], self.random.choice([0, 0, 1, 3])):
            self.emit(f"GRANT {privilege} ON {'' if kind == 'VIEW' else kind} {name} TO {role}")

    def add_enum(self) -> None:
        name = self.name()
        self.emit(f"CREATE TYPE {name} AS ENUM ('low', 'high')")
        if self.chance(0.5):
            self.emit(f"ALTER TYPE {name} ADD VALUE 'middle' BEFORE 'high'")
        self.decorate("TYPE", name, "USAGE")
        self.types.append((name, "'high'"))

    def add_domain(self) -> None:
        name = self.name()
        base, value = self.random.choice(self.types)
        self.emit(f"CREATE DOMAIN {name} AS {base} DEFAULT {value}"
                  + self.random.choice(["", " NOT NULL", " CHECK (VALUE IS NOT NULL)"]))
        if self.chance(0.3):
            self.emit(f"ALTER DOMAIN {name} ADD CHECK (VALUE::text <> '') NOT VALID")
        self.decorate("DOMAIN", name, "USAGE")
        self.types.append((name, value))

    def add_function(self) -> None:
        """pg_dump sees no dependency in a body, but sorts the functions of a schema by name."""
        self.counter += 1
        name = f"public.f{self.counter:05}"
        value = "$1 + 1"
        if self.functions and self.chance(0.5):
            value = f"{self.random.choice(self.functions)}($1)"
        body = self.random.choice([f"sql AS 'SELECT {value}'",
                                   f"plpgsql AS 'BEGIN RETURN {value}; END'"])
        self.emit(f"CREATE FUNCTION {name}(int) RETURNS int IMMUTABLE LANGUAGE {body}")
        self.decorate("FUNCTION", f"{name}(int)", "EXECUTE")
        self.functions.append(name)

    def add_sequence(self) -> None:
        name = self.name(clash=0)
        self.emit(f"CREATE SEQUENCE {name} INCREMENT {self.random.randint(1, 5)}")
        self.decorate("SEQUENCE", name, "USAGE")
        self.sequences.append(name)

    def columns(self, plain: bool) -> str:
        columns = ["id int NOT NULL", "ref int DEFAULT 1"]
        for column in self.random.sample(_COLUMNS, self.random.randint(0, 3)):
            kind, value = self.random.choice(self.types)
            columns.append(f"{column} {kind} DEFAULT {value}" + " NOT NULL" * self.chance(0.7))
        extras = ["counted serial", "CHECK (id > 0)"]
        if self.sequences:
            extras.append(f"drawn bigint DEFAULT nextval('{self.random.choice(self.sequences)}')")
        if plain:
            extras.append("numbered int GENERATED BY DEFAULT AS IDENTITY")
        if self.functions and self.modern:
            function = self.random.choice(self.functions)
            extras.append(f"derived int GENERATED ALWAYS AS ({function}(id)) STORED")
        return ", ".join(columns + [extra for extra in extras if self.chance(0.25)])

    def finish_table(self, table: _Table) -> _Table:
        name = table.name
        if self.chance(0.15):
            self.emit(f"ALTER TABLE {name} ADD gone text")
            self.emit(f"ALTER TABLE {name} DROP gone")
        if table.keyed:
            self.emit(f"ALTER TABLE {name} ADD PRIMARY KEY (id)")
        self.emit(f"INSERT INTO {name} (id) "
                  f"SELECT generate_series(1, {_IDS}, {self.random.choice([37, 250, _IDS])})")
        self.decorate("TABLE", name, "SELECT, UPDATE")
        self.tables.append(table)
        return table

    def add_table(self) -> _Table:
        name = self.name()
        self.emit(f"CREATE TABLE {name} ({self.columns(plain=True)})")
        return self.finish_table(_Table(name))

    def add_partitions(self, parent: str, low: int, high: int, count: int, depth: int) -> None:
        bounds = [low + (high - low) * i // count for i in range(count + 1)]
        for start, end in zip(bounds, bounds[1:]):
            name = self.name(clash=0.1)
            default = end == high and self.modern and self.chance(0.5)
            divided = depth < 2 and end - start > 8 and self.chance(0.8 / count)
            self.emit(f"CREATE TABLE {name} PARTITION OF {parent} "
                      + ("DEFAULT" if default else f"FOR VALUES FROM ({start}) TO ({end})")
                      + " PARTITION BY RANGE (id)" * divided)
            if divided:
                self.add_partitions(name, start, end, self.random.randint(1, 4), depth + 1)
            else:
                self.heirs_and_partitions.append(name)

    def add_partitioned(self) -> _Table:
        name = self.name()
        self.emit(f"CREATE TABLE {name} ({self.columns(plain=False)}) PARTITION BY RANGE (id)")
        count = self.random.randint(30, 80) if self.chance(0.15) else self.random.randint(1, 5)
        self.add_partitions(name, 1, _IDS + 1, count, 0)
        return self.finish_table(_Table(name, keyed=self.modern, partitioned=True))

    def add_family(self) -> None:
        members: list[str] = []
        for _ in range(self.random.randint(3, 8)):
            name = self.name()
            parents = self.random.sample(members, min(len(members), self.random.randint(1, 2)))
            own = f"{self.word()} int NOT NULL DEFAULT 0"
            self.emit(f"CREATE TABLE {name} ({own}) INHERITS ({', '.join(parents)})" if parents
                      else f"CREATE TABLE {name} (id int NOT NULL, ref int DEFAULT 1, {own})")
            members.append(name)
            self.finish_table(_Table(name, keyed=self.chance(0.5)))
        self.heirs_and_partitions += members[1:]

    def can_refer(self, table: _Table) -> bool:
        return self.modern or not table.partitioned

    def refer(self, source: _Table, target: _Table) -> None:
        if not (target.keyed and self.can_refer(source)):
            return
        options = ["", " ON DELETE CASCADE", " DEFERRABLE INITIALLY DEFERRED"]
        if not (source.partitioned or target.partitioned):
            options.append(" NOT VALID")
        self.emit(f"ALTER TABLE {source.name} ADD CONSTRAINT {self.word()} FOREIGN KEY (ref) "
                  f"REFERENCES {target.name}{self.random.choice(options)}")

    def add_foreign_key(self) -> None:
        self.refer(self.random.choice(self.tables), self.random.choice(self.tables))

    def add_cycle(self) -> None:
        ring = self.random.sample(self.tables, min(len(self.tables), self.random.randint(2, 4)))
        for source, target in zip(ring, ring[1:] + ring[:1]):
            self.refer(source, target)

    def add_hub(self) -> None:
        hub = self.add_partitioned() if self.chance(0.25) else self.add_table()
        for _ in range(self.random.randint(40, 60)):
            self.refer(self.add_table(), hub)

    def add_index(self) -> None:
        names = [table.name for table in self.tables if self.can_refer(table)]
        keys = ["(ref)", "(ref, id DESC) WHERE id > 1",
                *(f"({function}(id))" for function in self.functions)]
        self.emit(f"CREATE INDEX ON {self.random.choice(names + self.heirs_and_partitions)} "
                  + self.random.choice(keys))

    def add_part(self) -> None:
        table = self.random.choice([table for table in self.tables if self.can_refer(table)])
        name, word = table.name, self.word()
        self.emit(self.random.choice([
            f"ALTER TABLE {name} ADD CONSTRAINT {word} CHECK (id > -1) NOT VALID",
            f"ALTER TABLE {name} ADD UNIQUE (id, ref)",
            # 10 cannot analyze a parent that has extended statistics.
            f"CREATE STATISTICS {word} ON id, ref FROM {name}" if self.modern
            else f"ALTER TABLE {name} ALTER ref SET STATISTICS 5",
            f"CREATE TRIGGER {word} AFTER UPDATE ON {name} FOR EACH ROW EXECUTE PROCEDURE pass()",
            f"CREATE POLICY {word} ON {name} USING "
            f"(ref IN (SELECT id FROM {self.random.choice(self.tables).name}))",
            f"GRANT SELECT (id), UPDATE (ref) ON {name} TO {self.random.choice(ROLES)}",
            f"GRANT INSERT ON {name} TO alice WITH GRANT OPTION; SET SESSION AUTHORIZATION alice;"
            f"GRANT INSERT ON {name} TO bob; RESET SESSION AUTHORIZATION",
        ]))

    def add_view(self) -> None:
        name = self.name()
        left, right = self.random.choices([table.name for table in self.tables] + self.views, k=2)
        query = f"SELECT id, l.ref FROM {left} l JOIN {right} r USING (id)"
        if self.chance(0.25):
            self.emit(f"CREATE MATERIALIZED VIEW {name} AS {query}")
            self.emit(f"CREATE INDEX ON {name} (id)")
        else:
            self.emit(f"CREATE VIEW {name} AS {query}")
        self.views.append(name)

    def add_grouping_view(self) -> None:
        """It depends on a primary key, so pg_dump splits it into a placeholder and a rule."""
        name = self.name()
        table = self.random.choice([table for table in self.tables if table.keyed])
        self.emit(f"CREATE VIEW {name} AS SELECT id, ref FROM {table.name} GROUP BY id")
        self.emit(f"GRANT SELECT ON {table.name} TO PUBLIC")
        self.decorate("VIEW", name, "SELECT")
        self.views.append(name)

    def add_large_objects(self) -> None:
        for _ in range(self.random.randint(1, 12)):
            self.counter += 1
            oid = 900000 + self.counter
            self.emit(f"SELECT lo_from_bytea({oid}, '{self.word()}')")
            self.decorate("LARGE OBJECT", str(oid), "SELECT")

    def script(self) -> str:
        for role in ROLES:
            self.emit(f"CREATE ROLE {role}")
        for schema in SCHEMAS[1:]:
            self.emit(f"CREATE SCHEMA {schema}")
            self.emit(f"GRANT USAGE ON SCHEMA {schema} TO PUBLIC")
        self.emit("CREATE FUNCTION pass() RETURNS trigger LANGUAGE plpgsql "
                  "AS 'BEGIN RETURN NEW; END'")
        self.add_table()
        actions = {self.add_enum: 2, self.add_domain: 2, self.add_function: 3,
                   self.add_sequence: 1, self.add_table: 8, self.add_partitioned: 3,
                   self.add_family: 1, self.add_foreign_key: 5, self.add_cycle: 1,
                   self.add_index: 5, self.add_part: 7, self.add_view: 3,
                   self.add_grouping_view: 1, self.add_large_objects: 1}
        # Each seed has its own mixture, so that some are dominated by a few kinds of object.
        weights = [weight * self.random.choice([0.2, 1, 1, 3]) for weight in actions.values()]
        for action in self.random.choices(list(actions), weights, k=self.random.randint(40, 110)):
            action()
        if self.chance(0.3):
            self.add_hub()
        if self.chance(0.4):
            self.emit("ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO bob")
        for table in self.tables:
            if self.chance(0.7):
                self.emit(f"ANALYZE {table.name}")
        return "\n".join(self.statements) + "\n"


def random_schema(seed: int, major: int) -> Source:
    """The same script for the same arguments. `major` is the server that will load it."""
    return Source(f"random-{seed}", _Generator(seed, major).script(), analyze=False)
