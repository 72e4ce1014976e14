-- Two tables of :n / 2 partitions each, one with a foreign key to the other.
CREATE TABLE purchase (day int, id bigint, PRIMARY KEY (day, id)) PARTITION BY RANGE (day);
CREATE TABLE item (day int NOT NULL, purchase bigint NOT NULL) PARTITION BY RANGE (day);
ALTER TABLE item ADD FOREIGN KEY (day, purchase) REFERENCES purchase;
SELECT format('CREATE TABLE %1$s_%2$s PARTITION OF %1$s FOR VALUES FROM (%2$s) TO (%3$s)', name, i, i + 1)
FROM unnest('{purchase,item}'::text[]) name, generate_series(1, :n / 2) i ORDER BY name DESC, i \gexec
INSERT INTO purchase VALUES (1, 1);
INSERT INTO item VALUES (1, 1);
