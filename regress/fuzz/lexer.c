/* Lexes and matches any text, and checks that quoting turns it into a single token. */
#include "fuzz.h"

#include "base/lexer.h"
#include "base/quote.h"

static void check_tokens(const Script *script, Span text)
{
    const char *end = text.start;

    for (size_t i = 0; i < script->tokens.count; i++) {
        const Token *token = &script->tokens.items[i];

        assert(token->type != TOKEN_BROKEN && token->text.length > 0 && token->text.start >= end);
        end = token->text.start + token->text.length;
    }
    assert(end <= text.start + text.length);
}

static void check_matching(const Statement *statement)
{
    static const char *const patterns[] = {"%s", "%n", "%i", "%q", "%p %e", "ONLY %q INHERIT %q"};
    Buf name = {0};

    assert(statement->tokens.at < statement->tokens.end);
    for (size_t i = 0; i < lengthof(patterns); i++) {
        Cursor cursor = statement->tokens;
        Span captures[2];
        uint64_t value;

        if (!sql_seek(&cursor, patterns[i], captures)) {
            assert(cursor.at == statement->tokens.at);
            continue;
        }
        assert(cursor.at > statement->tokens.at && cursor.at <= cursor.end);
        assert(captures[0].start >= statement->text.start);
        assert(captures[0].length + sql_rest(cursor).length <= statement->text.length);
        buf_truncate(&name, 0);
        sql_decode_name(&name, captures[0]);
        assert(name.length <= captures[0].length);
        assert(!sql_quoted_uint(captures[0], 1000, &value) || value <= 1000);
    }
    buf_free(&name);
}

static void check_quoting(Script *script, const char *text, bool standard_strings)
{
    Buf sql = {0};
    Buf name = {0};

    quote_identifier(&sql, text);
    quote_literal(&sql, span_of(text));
    assert(script_parse(script, buf_text(&sql), standard_strings));
    assert(script->tokens.count == 2 && script->tokens.items[1].type == TOKEN_STRING);
    sql_decode_name(&name, script->tokens.items[0].text);
    assert(text_is(buf_text(&name), text));
    buf_free(&sql);
    buf_free(&name);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    /* Exactly as long as the text, so that the sanitizer sees a read past the terminator. */
    char *text = strndup((const char *)data, size);
    Script script = {0};

    for (int standard_strings = 0; standard_strings <= 1; standard_strings++) {
        assert(script_parse(&script, text, standard_strings) || script.statements.count == 0);
        check_tokens(&script, span_of(text));
        vec_each (statement, &script.statements)
            check_matching(statement);
        check_quoting(&script, text, standard_strings);
    }
    script_free(&script);
    free(text);
    return 0;
}
