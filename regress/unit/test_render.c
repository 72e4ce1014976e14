#include "support.h"

#include "plan/render.h"
#include "plan/session.h"

static Buf out;

static void owner_commands_match_pg_restore(void **state)
{
    static const struct {
        const char *desc, *schema, *tag, *drop, *expected;
    } cases[] = {
        {"TABLE", "s", "a\"b", "x", "ALTER TABLE \"s\".\"a\"\"b\" OWNER TO \"o\";\n"},
        {"MATERIALIZED VIEW", "s", "m", "x",
         "ALTER MATERIALIZED VIEW \"s\".\"m\" OWNER TO \"o\";\n"},
        {"SCHEMA", NULL, "s", "x", "ALTER SCHEMA \"s\" OWNER TO \"o\";\n"},
        {"FUNCTION", "s", "f(int)", "DROP FUNCTION s.\"f;\"(int);\n",
         "ALTER FUNCTION s.\"f;\"(int) OWNER TO \"o\";\n"},
        {"OPERATOR CLASS", "s", "c", "DROP OPERATOR CLASS s.c USING btree;\n",
         "ALTER OPERATOR CLASS s.c USING btree OWNER TO \"o\";\n"},
        {"BLOB", NULL, "42", "x", "ALTER LARGE OBJECT 42 OWNER TO \"o\";\n"},
        {"INDEX", "s", "i", "DROP INDEX s.i;\n", ""},
        {"EXTENSION", NULL, "e", "DROP EXTENSION e;\n", ""},
        {"TABLE", "s", "t", "", ""},
    };

    for (size_t i = 0; i < lengthof(cases); i++) {
        ArchiveEntry entry = {.desc = cases[i].desc,
                              .schema = cases[i].schema,
                              .tag = cases[i].tag,
                              .defn = "CREATE",
                              .drop = cases[i].drop,
                              .owner = "o"};

        render_owner(&entry, &out);
        assert_output(&out, cases[i].expected);
        entry.owner = "";
        render_owner(&entry, &out);
        assert_output(&out, "");
    }
}

static void settings_are_sent_only_when_they_change(void **state)
{
    Step unset = {0};
    Step plain = {.tablespace = "", .tableam = "heap"};
    Step fast = {.tablespace = "Fast", .tableam = "heap"};

    render_settings(&plain, NULL, &out);
    assert_output(&out,
                  "SET default_tablespace = '';\nSET default_table_access_method = \"heap\";\n");
    render_settings(&plain, &plain, &out);
    assert_output(&out, "");
    render_settings(&fast, &plain, &out);
    assert_output(&out, "SET default_tablespace = \"Fast\";\n");
    render_settings(&unset, &fast, &out);
    assert_output(
        &out, "SET default_tablespace = DEFAULT;\nSET default_table_access_method = DEFAULT;\n");
}

static void the_session_follows_the_archive_and_the_major(void **state)
{
    Archive archive = {.encoding = "LATIN1", .search_path_sql = "SELECT 'path';"};

    session_for_restore(&archive, 160000, &out);
    assert_non_null(strstr(out.data, "SET client_encoding = 'LATIN1';"));
    assert_non_null(strstr(out.data, "SET standard_conforming_strings = off;"));
    assert_non_null(strstr(out.data, "SET check_function_bodies = false;"));
    assert_non_null(strstr(out.data, "SELECT 'path';"));
    assert_null(strstr(out.data, "SET transaction_timeout"));
    buf_free(&out);
    session_for_restore(NULL, 170000, &out);
    assert_non_null(strstr(out.data, "SET transaction_timeout = 0;"));
    assert_non_null(strstr(out.data, "getdatabaseencoding"));
    buf_free(&out);
}

static void only_a_partitioned_table_gets_its_access_method_afterwards(void **state)
{
    ArchiveEntry entry = {.schema = "s", .tag = "t", .tableam = "heap", .relkind = 'p'};

    render_access_method(&entry, &out);
    assert_output(&out, "ALTER TABLE \"s\".\"t\" SET ACCESS METHOD \"heap\";\n");
    entry.relkind = 'r';
    render_access_method(&entry, &out);
    assert_output(&out, "");
}

static void a_group_of_large_objects_is_expanded(void **state)
{
    Archive *archive = toc_new();
    uint32_t group = toc_add(archive, "BLOB METADATA", NULL, "7..4294967295", "7\n4294967295\n");
    uint32_t acl = toc_add(archive, "ACL", NULL, "LARGE OBJECTS 7..4294967295",
                           "SET SESSION AUTHORIZATION \"LARGE OBJECT 7\";\n"
                           "GRANT ALL ON LARGE OBJECT 7 TO \"a;b\";\n");

    toc_depend(archive, acl, group);
    archive_index(archive);
    toc_entry(archive, group)->owner = "o";
    toc_entry(archive, group)->drop = "-- dummy";
    render_definition(archive, toc_entry(archive, group), &out);
    assert_output(
        &out, "SELECT pg_catalog.lo_create('7');\nSELECT pg_catalog.lo_create('4294967295');\n");
    render_owner(toc_entry(archive, group), &out);
    assert_output(&out, "ALTER LARGE OBJECT 7 OWNER TO \"o\";\n"
                        "ALTER LARGE OBJECT 4294967295 OWNER TO \"o\";\n");
    render_definition(archive, toc_entry(archive, acl), &out);
    assert_output(&out, "SET SESSION AUTHORIZATION \"LARGE OBJECT 7\";\n"
                        "GRANT ALL ON LARGE OBJECT 7 TO \"a;b\";\n"
                        "SET SESSION AUTHORIZATION \"LARGE OBJECT 7\";\n"
                        "GRANT ALL ON LARGE OBJECT 4294967295 TO \"a;b\";\n");
    archive_free(archive);
}

static void a_malformed_group_is_sent_as_it_stands(void **state)
{
    static const char *const lists[] = {"7\nx", "0", "4294967296"};

    for (size_t i = 0; i < lengthof(lists); i++) {
        ArchiveEntry entry = {.desc = "BLOB METADATA", .tag = "7", .defn = lists[i]};
        Archive archive = {0};
        char *expected = mem_format("%s\n", lists[i]);

        render_definition(&archive, &entry, &out);
        assert_output(&out, expected);
        free(expected);
    }
}

static void commands_must_name_exactly_one_large_object(void **state)
{
    static const char *const scripts[] = {"SELECT 'LARGE OBJECT 1';",
                                          "A LARGE OBJECT 1; B LARGE OBJECT 12;"};
    Script script = {0};

    for (size_t i = 0; i < lengthof(scripts); i++) {
        assert_true(script_parse(&script, scripts[i], true));
        buf_add_text(&out, "kept");
        assert_false(render_for_large_object(&script, 5, &out));
        assert_output(&out, "kept");
    }
    script_free(&script);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(owner_commands_match_pg_restore),
        cmocka_unit_test(settings_are_sent_only_when_they_change),
        cmocka_unit_test(the_session_follows_the_archive_and_the_major),
        cmocka_unit_test(only_a_partitioned_table_gets_its_access_method_afterwards),
        cmocka_unit_test(a_group_of_large_objects_is_expanded),
        cmocka_unit_test(a_malformed_group_is_sent_as_it_stands),
        cmocka_unit_test(commands_must_name_exactly_one_large_object),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
