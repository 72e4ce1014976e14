-- After the stage: a tenant added, one dropped, and a column added to ten tables.
CREATE SCHEMA fresh AUTHORIZATION app_owner;
SET ROLE app_owner;
GRANT USAGE ON SCHEMA fresh TO app_read;
SELECT format($$
        CREATE TABLE fresh.r%1$s (
            id bigserial PRIMARY KEY, parent bigint %2$s, name text NOT NULL, body jsonb,
            amount numeric(12,2) CHECK (amount >= 0), created timestamptz NOT NULL DEFAULT now());
        CREATE INDEX ON fresh.r%1$s (parent);
        GRANT SELECT ON fresh.r%1$s TO app_read$$,
        r, CASE WHEN r > 0 THEN format('REFERENCES fresh.r%s', r - 1) END)
FROM generate_series(0, 9) r \gexec
DROP SCHEMA t1 CASCADE;
SELECT format('ALTER TABLE t%s.r5 ADD note text', s) FROM generate_series(2, 11) s \gexec
