/*
 * A SQL lexer that knows where strings, names and comments begin and end, and a matcher on its
 * tokens.  Whatever rewrites pg_dump's SQL goes through here, so that text inside a user's
 * string or name is never taken for a command.
 *
 * It works on bytes, which is right for every server encoding.  It is not right for client-only
 * encodings such as SJIS, where a backslash can be half of a character.
 */
#ifndef BASE_LEXER_H
#define BASE_LEXER_H

#include "base/buf.h"

typedef enum TokenType {
    TOKEN_WORD,   /* a keyword or an unquoted name */
    TOKEN_QUOTED, /* "name" */
    TOKEN_STRING, /* '...', E'...' or $tag$...$tag$ */
    TOKEN_NUMBER,
    TOKEN_SYMBOL, /* any other single byte */
    TOKEN_BROKEN, /* a string, name or comment that never ends */
} TokenType;

typedef struct Token {
    Span text;
    TokenType type;
} Token;

/* A range of tokens.  Matching moves "at" forward. */
typedef struct Cursor {
    const Token *at;
    const Token *end;
} Cursor;

typedef struct Statement {
    Cursor tokens; /* never empty, and without the semicolon */
    Span text;
} Statement;

/* All zeroes is an empty script.  It points into the text that was parsed. */
typedef struct Script {
    VEC(Token) tokens;
    VEC(Statement) statements;
} Script;

/*
 * Replaces the script's contents.  Semicolons inside parentheses or a BEGIN ATOMIC body end no
 * statement.  Returns false, with no statements, if the text has a broken token.
 */
bool script_parse(Script *script, const char *sql, bool standard_strings);
void script_free(Script *script);

/*
 * If the next tokens match the pattern, consumes them and returns true; otherwise leaves the
 * cursor alone.  The pattern is SQL, matched token by token and case by case, in which each of
 * these stores its source text in the next element of "captures" (which may be NULL):
 *
 *     %s  a string      %n  an unsigned integer      %i  a name
 *     %q  schema.name   %p  a parenthesized group
 *
 * "%e" matches the end of the tokens.
 */
bool sql_take(Cursor *cursor, const char *pattern, Span *captures);

/* Like sql_take(), but at the first place outside parentheses where the pattern matches. */
bool sql_seek(Cursor *cursor, const char *pattern, Span *captures);

/* Inside a list in parentheses, consumes an element and its comma.  False at the list's end. */
bool sql_next_element(Cursor *list, Cursor *element);

/* The source text from the cursor to its end. */
Span sql_rest(Cursor cursor);

bool token_is(const Token *token, const char *text);

/* Appends what a %i or %q capture means: no quotes, case folded, a NUL between the parts. */
void sql_decode_name(Buf *out, Span source);

/* Appends the name that an identifier stands for, as a string literal. */
void sql_name_as_literal(Buf *out, Span identifier);

/* The number in a capture such as '123'. */
bool sql_quoted_uint(Span source, uint64_t max, uint64_t *value) MUST_CHECK;

#endif
