#include "support.h"

#include "base/quote.h"

static Buf out;

static void identifiers_double_their_quotes(void **state)
{
    quote_qualified(&out, "a\"b", "c.\\d");
    assert_output(&out, "\"a\"\"b\".\"c.\\d\"");
    quote_qualified(&out, NULL, "a");
    quote_qualified(&out, "", "b");
    assert_output(&out, "\"a\"\"b\"");
}

static void literals_read_the_same_under_either_setting(void **state)
{
    quote_literal(&out, span_of("it's"));
    assert_output(&out, "'it''s'");
    quote_literal(&out, span_of("\\'"));
    assert_output(&out, " E'\\\\'''");
    quote_literal(&out, span_of(""));
    assert_output(&out, "''");
}

static void shell_words_are_quoted_where_needed(void **state)
{
    quote_shell(&out, "--dir=/a/b.c");
    assert_output(&out, "--dir=/a/b.c");
    quote_shell(&out, "");
    assert_output(&out, "''");
    quote_shell(&out, "it's $HOME");
    assert_output(&out, "'it'\\''s $HOME'");
}

static void connection_values_use_backslashes(void **state)
{
    quote_conninfo(&out, "a 'b' \\");
    assert_output(&out, "'a \\'b\\' \\\\'");
}

static void control_characters_are_escaped_for_terminals_only(void **state)
{
    Span text = span_of("\t\n\x1b\x7f\xc2\x9b\xc3\xa9\xf0\x9f\x90\x98");

    quote_printable(&out, text);
    assert_output(&out, "\t\\x0a\\x1b\\x7f\\xc2\\x9b\xc3\xa9\xf0\x9f\x90\x98");
    quote_utf8(&out, text);
    assert_output(&out, text.start);
}

static void invalid_utf8_is_escaped(void **state)
{
    /* A stray byte, an overlong form, a surrogate, a code beyond Unicode, a cut character. */
    quote_utf8(&out, span_of("\x80 \xc0\xaf \xed\xa0\x80 \xf4\x90\x80\x80 \xe2\x82"));
    assert_output(&out, "\\x80 \\xc0\\xaf \\xed\\xa0\\x80 \\xf4\\x90\\x80\\x80 \\xe2\\x82");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(identifiers_double_their_quotes),
        cmocka_unit_test(literals_read_the_same_under_either_setting),
        cmocka_unit_test(shell_words_are_quoted_where_needed),
        cmocka_unit_test(connection_values_use_backslashes),
        cmocka_unit_test(control_characters_are_escaped_for_terminals_only),
        cmocka_unit_test(invalid_utf8_is_escaped),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
