#!/bin/sh
# Runs each fuzz target for a while.  The corpora and any finding stay in BUILD_DIR/fuzz.
set -eu

usage() {
    echo "usage: $0 BUILD_DIR SECONDS" >&2
    exit 2
}

[ $# -eq 2 ] || usage
case $2 in '' | 0* | *[!0-9]*) usage ;; esac
fuzz=$1/fuzz

for target in archive lexer; do
    if [ ! -x "$fuzz/$target" ]; then
        echo "$0: $fuzz/$target does not exist; run make fuzz" >&2
        exit 1
    fi
    mkdir -p "$fuzz/corpus-$target"
done

# The seeds are real archives of small schemas, from each installed major, and their SQL;
# and archives with data, in each compression that the major has: with and without offsets,
# and as a directory.
PYTHONPATH=$(dirname "$0") "${PYTHON:-/usr/bin/python3}" - "$fuzz" <<'PYTHON'
import sys
from pathlib import Path

from harness import majors
from harness.cluster import Cluster, discard
from harness.process import encode, fast_parent, scratch_dir

SCHEMAS = {
    "partitions": """
        CREATE TABLE p (id int PRIMARY KEY) PARTITION BY LIST (id);
        CREATE TABLE c PARTITION OF p DEFAULT; CREATE TABLE r (id int REFERENCES p)""",
    "names": """
        CREATE TABLE a (b_c serial); CREATE TABLE a_b (c int NOT NULL) INHERITS (a);
        CREATE TYPE _a AS ENUM ('it''s'); CREATE DOMAIN d AS int NOT NULL;
        ALTER DOMAIN d ADD CHECK (VALUE > 0) NOT VALID""",
    "functions": r"""
        CREATE TABLE "t;" (id int); CREATE VIEW v AS TABLE "t;"; COMMENT ON VIEW v IS E'\\';
        CREATE FUNCTION f(int) RETURNS int IMMUTABLE LANGUAGE sql
            AS 'SELECT id FROM public."t;" /* $$ */';
        CREATE FUNCTION g() RETURNS int LANGUAGE sql
            BEGIN ATOMIC SELECT CASE WHEN true THEN f(1) END; END;
        CREATE TABLE u (id int); CREATE INDEX ON u (f(id))""",
    "privileges": """
        SELECT lo_create(7), lo_create(8); GRANT SELECT ON LARGE OBJECT 7, 8 TO PUBLIC;
        ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO PUBLIC""",
}
DATA = """
    CREATE TABLE a AS SELECT i, repeat('ab', i) FROM generate_series(1, 20) i; CREATE TABLE b ();
    SELECT lo_from_bytea(i + 1, repeat('x', i * i)::bytea) FROM generate_series(0, 5) i"""


def dump_data(cluster, prefix):
    cluster.psql("CREATE DATABASE data")
    cluster.psql(DATA, "data")
    for method in ["0", "6"] + ["lz4", "zstd"] * (cluster.major.number >= 16):
        dump = ["pg_dump", "--format=custom", "--no-owner", f"--compress={method}"]
        piped = cluster.command(*dump, database="data").run(check=False)
        if "does not support compression" in piped.stderr:
            continue
        cluster.command(*dump, f"--file={cluster.root / 'seed'}", database="data").run()
        Path(f"{prefix}-{method}-piped").write_bytes(encode(piped.stdout))
        Path(f"{prefix}-{method}").write_bytes((cluster.root / "seed").read_bytes())
        folder = cluster.root / f"directory-{method}"
        cluster.command(*dump, "--format=directory", f"--file={folder}", database="data").run()
        Path(f"{prefix}-{method}-directory").write_bytes(b"".join(
            file.name.encode() + b"\0" + file.stat().st_size.to_bytes(2, "big") + file.read_bytes()
            for file in folder.iterdir()))


fuzz = Path(sys.argv[1])
found = [major for number, major in majors.installed().items() if number in majors.ACCELERATED]
if not found:
    sys.exit("the seeds need one of PostgreSQL 15 to 19; run scripts/setup.sh demo")
for major in found:
    data_seeds = fuzz / "corpus-archive" / f"data-{major.number}"
    if Path(f"{data_seeds}-0-directory").exists() and all(
            (fuzz / "corpus-lexer" / f"{name}-{major.number}").exists() for name in SCHEMAS):
        continue
    root = scratch_dir("pg_hoist-fuzz-", fast_parent(1 << 28))
    try:
        cluster = Cluster.initdb(major, root)
        with cluster.running():
            dump_data(cluster, data_seeds)
            for name, sql in SCHEMAS.items():
                cluster.psql(f"CREATE DATABASE {name}")
                cluster.psql(sql, name)
                for target, form in ("archive", "custom"), ("lexer", "plain"):
                    cluster.command("pg_dump", "--binary-upgrade", "--schema-only",
                                    "--quote-all-identifiers", f"--format={form}",
                                    f"--file={root / 'seed'}", database=name).run()
                    seed = fuzz / f"corpus-{target}" / f"{name}-{major.number}"
                    seed.write_bytes((root / "seed").read_bytes())
    finally:
        discard(root)
PYTHON

# A zstd frame may ask for a window of up to 128 MB, which the library then allocates.
for target in archive lexer; do
    case $target in archive) malloc_limit=136 ;; *) malloc_limit=64 ;; esac
    UBSAN_OPTIONS=halt_on_error=1:print_stacktrace=1 "$fuzz/$target" -max_total_time="$2" \
        -max_len=16384 -timeout=10 -malloc_limit_mb="$malloc_limit" -print_final_stats=1 \
        -artifact_prefix="$fuzz/$target-" "$fuzz/corpus-$target"
done
