-- :n range partitions and a default partition under one parent, with a primary key.
CREATE TABLE whole (k int PRIMARY KEY, v text) PARTITION BY RANGE (k);
SELECT format('CREATE TABLE part%1$s PARTITION OF whole FOR VALUES FROM (%1$s) TO (%2$s)', i, i + 1)
FROM generate_series(1, :n) i \gexec
CREATE TABLE rest PARTITION OF whole DEFAULT;
INSERT INTO whole VALUES (0, 'default'), (1, 'first');
