#include "support.h"

static Script script;

static int free_script(void **state)
{
    script_free(&script);
    return 0;
}

/* The statements, joined by "|". */
static void assert_split(const char *sql, bool standard_strings, const char *expected)
{
    Buf out = {0};

    assert_true(script_parse(&script, sql, standard_strings));
    vec_each (statement, &script.statements) {
        buf_separate(&out, "|");
        buf_add_span(&out, statement->text);
    }
    assert_output(&out, expected);
}

static Cursor statement_of(const char *sql)
{
    assert_true(script_parse(&script, sql, true));
    assert_int_equal(script.statements.count, 1);
    return script.statements.items[0].tokens;
}

static void tokens_have_types(void **state)
{
    static const Token expected[] = {
        {{"a$1\xe9", 4}, TOKEN_WORD},    {{"\"a\"\"b\"", 6}, TOKEN_QUOTED},
        {{"'a''b'", 6}, TOKEN_STRING},   {{"e'\\''", 5}, TOKEN_STRING},
        {{"$t$$$$t$", 8}, TOKEN_STRING}, {{"$", 1}, TOKEN_SYMBOL},
        {{"12", 2}, TOKEN_NUMBER},
    };

    statement_of("a$1\xe9 \"a\"\"b\" 'a''b' e'\\'' $t$$$$t$ $12");
    assert_int_equal(script.tokens.count, lengthof(expected));
    for (size_t i = 0; i < lengthof(expected); i++) {
        assert_true(token_is(&script.tokens.items[i], expected[i].text.start));
        assert_int_equal(script.tokens.items[i].type, expected[i].type);
    }
}

static void only_bare_semicolons_end_statements(void **state)
{
    assert_split(" ;; -- nothing", true, "");
    assert_split("a; b ;c", true, "a|b|c");
    assert_split("a ';' \";\" $$;$$ $x$ $$; $x$; b", true, "a ';' \";\" $$;$$ $x$ $$; $x$|b");
    assert_split("a -- ;'\n; /* ; /* ' */ ; */ b", true, "a|b");
    assert_split("a -- comment\r; b", true, "a|b");
    assert_split("DO (a; b); c", true, "DO (a; b)|c");
    assert_split("a$$; b$$", true, "a$$|b$$");
}

static void an_atomic_body_is_part_of_its_statement(void **state)
{
    assert_split("f BEGIN ATOMIC a; CASE b END; \"END\"; END; c", true,
                 "f BEGIN ATOMIC a; CASE b END; \"END\"; END|c");
    assert_split("BEGIN; CASE a END; END; b", true, "BEGIN|CASE a END|END|b");
}

static void backslashes_follow_the_setting(void **state)
{
    assert_split("'\\'; b --'", true, "'\\'|b");
    assert_split("'\\'; b --'", false, "'\\'; b --'");
    assert_split("E'\\';'; \"\\\"; b", true, "E'\\';'|\"\\\"|b");
}

static void unfinished_tokens_leave_no_statements(void **state)
{
    static const char *const broken[] = {"a; 'b",      "a; \"b",   "a; 'b''",     "a; E'b\\",
                                         "a; $x$ $y$", "a; $x$x$", "a; /* /* */", "a; /*/"};

    for (size_t i = 0; i < lengthof(broken); i++) {
        statement_of("earlier");
        assert_false(script_parse(&script, broken[i], true));
        assert_int_equal(script.statements.count, 0);
    }
}

static void placeholders_capture_source_text(void **state)
{
    static const char *const expected[] = {"'s'", "42", "\"i\"", "a . \"b\"", "(x, (')'))"};
    Cursor cursor = statement_of("DO 's' 42 \"i\" a . \"b\" (x, (')'))");
    Span captures[5];

    assert_true(sql_take(&cursor, "DO %s %n %i %q %p %e", captures));
    for (size_t i = 0; i < lengthof(expected); i++)
        assert_true(span_is(captures[i], expected[i]));
    assert_int_equal(sql_rest(cursor).length, 0);
}

static void a_mismatch_leaves_the_cursor_alone(void **state)
{
    static const char *const patterns[] = {"set",    "SE",     "SET %e", "SET %s",
                                           "SET %n", "SET %q", "SET %p", "SET a . 1 more"};
    Cursor cursor = statement_of("SET a.1");

    for (size_t i = 0; i < lengthof(patterns); i++) {
        assert_false(sql_take(&cursor, patterns[i], NULL));
        assert_ptr_equal(cursor.at, script.tokens.items);
    }
}

static void an_unclosed_group_is_no_group(void **state)
{
    Cursor cursor = statement_of("(a (b)");

    assert_false(sql_take(&cursor, "%p", NULL));
}

static void seeking_passes_over_strings_names_and_groups(void **state)
{
    Cursor cursor = statement_of("a 'TO 1' \"TO\" 2 (TO 3) TO 4 rest of it");
    Span number;

    assert_true(sql_seek(&cursor, "TO %n", &number));
    assert_true(span_is(number, "4"));
    assert_false(sql_seek(&cursor, "TO", NULL));
    assert_true(span_is(sql_rest(cursor), "rest of it"));
}

static void names_and_numbers_are_decoded(void **state)
{
    static const char expected[] = "abc\0A. \"b";
    Buf name = {0};
    uint64_t value;

    sql_decode_name(&name, span_of("AbC . \"A. \"\"b\""));
    assert_int_equal(name.length, sizeof(expected) - 1);
    assert_memory_equal(name.data, expected, name.length);
    buf_free(&name);

    assert_true(sql_quoted_uint(span_of("'4294967295'"), UINT32_MAX, &value));
    assert_int_equal(value, UINT32_MAX);
    assert_false(sql_quoted_uint(span_of("'4294967296'"), UINT32_MAX, &value));
    assert_false(sql_quoted_uint(span_of("'18446744073709551616'"), UINT64_MAX, &value));
    assert_false(sql_quoted_uint(span_of("'-1'"), UINT32_MAX, &value));
    assert_false(sql_quoted_uint(span_of("''"), UINT32_MAX, &value));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(tokens_have_types),
        cmocka_unit_test(only_bare_semicolons_end_statements),
        cmocka_unit_test(an_atomic_body_is_part_of_its_statement),
        cmocka_unit_test(backslashes_follow_the_setting),
        cmocka_unit_test(unfinished_tokens_leave_no_statements),
        cmocka_unit_test(placeholders_capture_source_text),
        cmocka_unit_test(a_mismatch_leaves_the_cursor_alone),
        cmocka_unit_test(an_unclosed_group_is_no_group),
        cmocka_unit_test(seeking_passes_over_strings_names_and_groups),
        cmocka_unit_test(names_and_numbers_are_decoded),
    };

    return cmocka_run_group_tests(tests, NULL, free_script);
}
