-- :n tables of 1,000 columns with a CHECK on each: half are parents, half their only children.
SELECT format('CREATE TABLE w%1$s (%2$s); CREATE TABLE w%1$s_child () INHERITS (w%1$s)', i, columns)
FROM generate_series(1, :n / 2) i,
     (SELECT string_agg(format('c%1$s int CHECK (c%1$s >= 0)', c), ', ' ORDER BY c)
      FROM generate_series(1, 1000) c) AS wide (columns)
ORDER BY i \gexec
