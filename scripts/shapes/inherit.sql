-- :n children of one parent by plain inheritance, each with the CHECK that constraint exclusion needs.
CREATE TABLE parent (id bigserial, k int NOT NULL, v text DEFAULT '', CHECK (k > 0));
SELECT format('CREATE TABLE child%1$s (CHECK (k = %1$s)) INHERITS (parent);
               INSERT INTO child%1$s (k) VALUES (%1$s)', i)
FROM generate_series(1, :n) i \gexec
