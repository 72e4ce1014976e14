-- :n views with grants: half join two of ten tables, and half select from one of those views.
CREATE ROLE app_read;
SELECT format('CREATE TABLE t%s (id int PRIMARY KEY, tenant int, v text)', i) FROM generate_series(0, 9) i \gexec
SELECT format('CREATE VIEW v%1$s AS SELECT a.id, a.v, b.v AS other FROM t%2$s a JOIN t%3$s b USING (id) WHERE a.tenant = %1$s;
               CREATE VIEW w%1$s AS SELECT v, count(*) FROM v%1$s GROUP BY v;
               GRANT SELECT ON v%1$s, w%1$s TO app_read', i, i % 10, (i + 1) % 10)
FROM generate_series(1, :n / 2) i \gexec
