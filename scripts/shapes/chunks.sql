-- :n inheritance children with range checks under ten parents of 30 columns, as time-series extensions make them.
SELECT format('CREATE TABLE metric%s (time timestamptz NOT NULL, device int NOT NULL CHECK (device > 0), %s)', p, columns)
FROM generate_series(1, 10) p,
     (SELECT string_agg(format('value%s float8', c), ', ' ORDER BY c) FROM generate_series(1, 28) c) AS wide (columns) \gexec
SELECT format('CREATE TABLE chunk%1$s_%2$s (CONSTRAINT range%1$s_%2$s CHECK (time >= %3$L AND time < %4$L)) INHERITS (metric%1$s);
               CREATE INDEX ON chunk%1$s_%2$s (time DESC);
               INSERT INTO chunk%1$s_%2$s (time, device, value1) VALUES (%3$L, 1, 0)',
              p, i, date '2020-01-01' + i, date '2020-01-02' + i)
FROM generate_series(1, :n / 10) i, generate_series(1, 10) p ORDER BY i, p \gexec
