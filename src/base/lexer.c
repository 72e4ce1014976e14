#include "base/lexer.h"

#include <stdlib.h>
#include <string.h>

#include "base/quote.h"

static bool is_digit(char c)
{
    return c >= '0' && c <= '9';
}

static bool starts_word(char c)
{
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_' || (c & 0x80) != 0;
}

static bool is_space(char c)
{
    return c == ' ' || (c >= '\t' && c <= '\r');
}

/* The scanners return the end of their token, or NULL if it has none. */

static const char *scan_block_comment(const char *p)
{
    size_t depth = 0;

    while (*p != '\0') {
        if (p[0] == '/' && p[1] == '*') {
            depth++;
            p += 2;
        } else if (p[0] == '*' && p[1] == '/') {
            p += 2;
            if (--depth == 0)
                return p;
        } else {
            p++;
        }
    }
    return NULL;
}

static const char *scan_quoted(const char *p, bool backslashes)
{
    char quote = *p++;

    for (; *p != '\0'; p++) {
        if (*p == quote && p[1] != quote)
            return p + 1;
        if (*p == quote || (backslashes && *p == '\\' && p[1] != '\0'))
            p++;
    }
    return NULL;
}

/* The length of the $tag$ at p, or 0. */
static size_t dollar_tag_length(const char *p)
{
    size_t n = 1;

    while (starts_word(p[n]) || (n > 1 && is_digit(p[n])))
        n++;
    return p[n] == '$' ? n + 1 : 0;
}

static const char *scan_dollar(const char *p, size_t tag_length)
{
    for (const char *q = p + tag_length; (q = strchr(q, '$')) != NULL; q++)
        if (strncmp(q, p, tag_length) == 0)
            return q + tag_length;
    return NULL;
}

static const char *scan_token(const char *p, bool standard_strings, TokenType *type)
{
    size_t tag_length;

    *type = TOKEN_STRING;
    if (*p == '\'')
        return scan_quoted(p, !standard_strings);
    if ((*p == 'E' || *p == 'e') && p[1] == '\'')
        return scan_quoted(p + 1, true);
    if (*p == '$' && (tag_length = dollar_tag_length(p)) > 0)
        return scan_dollar(p, tag_length);
    if (*p == '"') {
        *type = TOKEN_QUOTED;
        return scan_quoted(p, false);
    }
    if (starts_word(*p)) {
        *type = TOKEN_WORD;
        while (starts_word(*p) || is_digit(*p) || *p == '$')
            p++;
        return p;
    }
    if (is_digit(*p)) {
        *type = TOKEN_NUMBER;
        while (is_digit(*p))
            p++;
        return p;
    }
    *type = TOKEN_SYMBOL;
    return p + 1;
}

/* Reads the token at *position and moves past it.  False at the end of the text. */
static bool next_token(const char **position, bool standard_strings, Token *token)
{
    const char *p = *position;
    const char *end;

    for (;; p = end) {
        if (*p == '\0')
            return false;
        if (is_space(*p))
            end = p + 1;
        else if (p[0] == '-' && p[1] == '-')
            end = p + strcspn(p, "\r\n");
        else if (p[0] == '/' && p[1] == '*')
            end = scan_block_comment(p);
        else if ((end = scan_token(p, standard_strings, &token->type)) != NULL)
            break;
        if (end == NULL) {
            token->type = TOKEN_BROKEN;
            end = p + strlen(p);
            break;
        }
    }
    token->text = (Span){p, (size_t)(end - p)};
    *position = end;
    return true;
}

bool token_is(const Token *token, const char *text)
{
    return token->text.start[0] == text[0] && span_is(token->text, text);
}

static bool token_is_name(const Token *token)
{
    return token->type == TOKEN_WORD || token->type == TOKEN_QUOTED;
}

Span sql_rest(Cursor cursor)
{
    if (cursor.at == cursor.end)
        return span_of("");

    const char *start = cursor.at->text.start;
    Span last = cursor.end[-1].text;
    return (Span){start, (size_t)(last.start - start) + last.length};
}

static void add_statement(Script *script, const Token *first, const Token *end)
{
    Cursor tokens = {first, end};

    if (first < end)
        vec_push(&script->statements, ((Statement){tokens, sql_rest(tokens)}));
}

static void split_statements(Script *script)
{
    const Token *first = script->tokens.items;
    const Token *end = first + script->tokens.count;
    size_t parentheses = 0;
    size_t blocks = 0; /* BEGIN ATOMIC, and each CASE inside it, both closed by END */

    for (const Token *token = first; token < end; token++) {
        if (token_is(token, "(")) {
            parentheses++;
        } else if (token_is(token, ")")) {
            parentheses -= parentheses > 0;
        } else if ((token_is(token, "ATOMIC") && token > first && token_is(token - 1, "BEGIN")) ||
                   (blocks > 0 && token_is(token, "CASE"))) {
            blocks++;
        } else if (token_is(token, "END")) {
            blocks -= blocks > 0;
        } else if (parentheses == 0 && blocks == 0 && token_is(token, ";")) {
            add_statement(script, first, token);
            first = token + 1;
        }
    }
    add_statement(script, first, end);
}

bool script_parse(Script *script, const char *sql, bool standard_strings)
{
    Token token;

    script->tokens.count = 0;
    script->statements.count = 0;
    while (next_token(&sql, standard_strings, &token)) {
        if (token.type == TOKEN_BROKEN) {
            script->tokens.count = 0;
            return false;
        }
        vec_push(&script->tokens, token);
    }
    if (script->tokens.count > 0)
        split_statements(script);
    return true;
}

void script_free(Script *script)
{
    free(script->tokens.items);
    free(script->statements.items);
    *script = (Script){0};
}

/* Consumes one token, or a whole group in parentheses or brackets.  False if that never closes. */
static bool sql_skip(Cursor *cursor)
{
    size_t depth = 0;

    while (cursor->at < cursor->end) {
        const Token *token = cursor->at++;

        if (token_is(token, "(") || token_is(token, "["))
            depth++;
        else if (depth > 0 && (token_is(token, ")") || token_is(token, "]")))
            depth--;
        if (depth == 0)
            return true;
    }
    return false;
}

bool sql_next_element(Cursor *list, Cursor *element)
{
    element->at = list->at;
    while (list->at < list->end && !token_is(list->at, ",") && !token_is(list->at, ")"))
        sql_skip(list);
    element->end = list->at;
    sql_take(list, ",", NULL);
    return element->at < element->end;
}

static bool take_placeholder(Cursor *cursor, char placeholder)
{
    const Token *token = cursor->at;

    switch (placeholder) {
    case 's':
        return cursor->at++->type == TOKEN_STRING;
    case 'n':
        return cursor->at++->type == TOKEN_NUMBER;
    case 'i':
        return token_is_name(cursor->at++);
    case 'q':
        if (cursor->end - token < 3)
            return false;
        cursor->at += 3;
        return token_is_name(token) && token_is(token + 1, ".") && token_is_name(token + 2);
    case 'p':
        return token_is(token, "(") && sql_skip(cursor);
    default:
        return false;
    }
}

bool sql_take(Cursor *cursor, const char *pattern, Span *captures)
{
    Cursor rest = *cursor;
    Token wanted;

    while (next_token(&pattern, true, &wanted)) {
        const Token *first = rest.at;
        bool placeholder = token_is(&wanted, "%");

        if (placeholder && *pattern == 'e') {
            if (rest.at < rest.end)
                return false;
            break;
        }
        if (rest.at == rest.end)
            return false;
        if (placeholder) {
            if (!take_placeholder(&rest, *pattern++))
                return false;
            if (captures != NULL)
                *captures++ = sql_rest((Cursor){first, rest.at});
        } else if (span_equal(first->text, wanted.text)) {
            rest.at++;
        } else {
            return false;
        }
    }
    *cursor = rest;
    return true;
}

bool sql_seek(Cursor *cursor, const char *pattern, Span *captures)
{
    for (Cursor rest = *cursor; rest.at < rest.end; sql_skip(&rest)) {
        if (sql_take(&rest, pattern, captures)) {
            *cursor = rest;
            return true;
        }
    }
    return false;
}

void sql_decode_name(Buf *out, Span source)
{
    bool quoted = false;

    buf_add(out, "", 0);
    for (size_t i = 0; i < source.length; i++) {
        char c = source.start[i];

        if (c == '"' && quoted && i + 1 < source.length && source.start[i + 1] == '"')
            buf_add_char(out, source.start[i++]);
        else if (c == '"')
            quoted = !quoted;
        else if (!quoted && c == '.')
            buf_add_char(out, '\0');
        else if (!quoted && c >= 'A' && c <= 'Z')
            buf_add_char(out, (char)(c - 'A' + 'a'));
        else if (quoted || !is_space(c))
            buf_add_char(out, c);
    }
}

bool sql_quoted_uint(Span source, uint64_t max, uint64_t *value)
{
    return source.length > 2 && source.start[0] == '\'' &&
           span_to_uint((Span){source.start + 1, source.length - 2}, max, value);
}

void sql_name_as_literal(Buf *out, Span identifier)
{
    Buf name = {0};

    sql_decode_name(&name, identifier);
    quote_literal(out, buf_span(&name));
    buf_free(&name);
}
