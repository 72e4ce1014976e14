-- After the stage: a partition added and one dropped under each parent.
SELECT format('CREATE TABLE p%1$s_next PARTITION OF p%1$s FOR VALUES FROM (1000000) TO (1000001);
               DROP TABLE p%1$s_1', p)
FROM generate_series(1, 4) p \gexec
