-- :n tables with column grants to two of twenty roles, and policies that look at one table of members.
SELECT format('CREATE ROLE team%s', i) FROM generate_series(0, 19) i \gexec
CREATE TABLE member (name name, tenant int);
SELECT format('CREATE TABLE t%1$s (id int, tenant int, v text, secret text);
               GRANT SELECT (id, tenant, v) ON t%1$s TO team%2$s; GRANT UPDATE (v, secret) ON t%1$s TO team%3$s;
               ALTER TABLE t%1$s ENABLE ROW LEVEL SECURITY;
               CREATE POLICY reading ON t%1$s FOR SELECT TO team%2$s
                   USING (tenant IN (SELECT m.tenant FROM member m WHERE m.name = current_user));
               CREATE POLICY writing ON t%1$s FOR UPDATE TO team%3$s USING (tenant = %1$s) WITH CHECK (v <> '''')',
              i, i % 20, (i + 1) % 20)
FROM generate_series(1, :n) i \gexec
