-- :n functions over ten tables, in SQL and PL/pgSQL, each with an owner, grants and a comment.
CREATE ROLE app_owner;
CREATE ROLE app_read;
CREATE SCHEMA api AUTHORIZATION app_owner;
SET ROLE app_owner;
SELECT format('CREATE TABLE api.t%s (id int PRIMARY KEY, v text)', i) FROM generate_series(0, 9) i \gexec
SELECT format('CREATE FUNCTION api.f%1$s(key int) RETURNS text STABLE %2$s;
               REVOKE ALL ON FUNCTION api.f%1$s FROM PUBLIC; GRANT EXECUTE ON FUNCTION api.f%1$s TO app_read;
               COMMENT ON FUNCTION api.f%1$s IS ''function %1$s''', i,
              format(CASE WHEN i % 2 = 0 THEN 'LANGUAGE sql AS $$ SELECT v FROM api.t%s WHERE id = key $$'
                     ELSE 'LANGUAGE plpgsql AS $$ BEGIN RETURN (SELECT v FROM api.t%s WHERE id = key); END $$' END, i % 10))
FROM generate_series(1, :n) i \gexec
