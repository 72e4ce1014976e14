"""Real PostgreSQL clusters for the tests, the benchmark and the demo.

process   runs programs as a user that PostgreSQL accepts
majors    finds the installed versions
cluster   one data directory and its server
sources   what an old cluster is filled with
store     builds things once, across processes
upgrade   one upgrade, by stock pg_upgrade or by pg_hoist
catalogs  queries that show the catalogs without their unpreserved OIDs
snapshot  everything about an upgraded cluster that must equal stock's
diff      the differences between two snapshots, for a reader
health    checks that need no second cluster
measure   phase times and memory of one upgrade
"""
