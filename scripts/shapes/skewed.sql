-- One database of :n bare tables, and :small others (100 unless set) of ten tables each.
\if :{?small}
\else
\set small 100
\endif
SELECT format('CREATE TABLE t%s (x serial)', i) FROM generate_series(1, :n) i \gexec
CREATE DATABASE small1;
\connect small1
SELECT format('CREATE TABLE t%s (id serial PRIMARY KEY, v text)', i) FROM generate_series(1, 10) i \gexec
\connect postgres
SELECT format('CREATE DATABASE small%s TEMPLATE small1', i) FROM generate_series(2, :small) i \gexec
