#include "service/command_check.h"

#include <stdlib.h>
#include <string.h>

#include "io/capture.h"

#define BLANKS " \t"
#define SEPARATORS ";&|\n"
#define NAME_CHARACTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_"

/* The shell expands the word as it would in the command.  It prints "program" or "builtin". */
#define LOOK_UP                                                                                    \
    "set -- %.*s; found=$(command -v -- \"$1\"); case $found in"                                   \
    " */*) [ -f \"$found\" ] && [ -x \"$found\" ] && echo program;; ?*) echo builtin;; esac; true"

/* Cuts the next word off the text, with its quotes.  A redirection such as 2>&1 is one word. */
static Span next_word(const char **text)
{
    const char *start = *text + strspn(*text, BLANKS);
    const char *end = start;

    for (char quote = 0; *end != '\0'; end++) {
        if ((*end == '\\' && quote != '\'' && end[1] != '\0') || text_starts_with(end, ">&"))
            end++;
        else if (quote == 0 && strchr(BLANKS SEPARATORS, *end) != NULL)
            break;
        else if (quote == 0 ? strchr("'\"", *end) != NULL : *end == quote)
            quote = (char)(quote == 0 ? *end : 0);
    }
    *text = end;
    return (Span){start, (size_t)(end - start)};
}

/* Whether the word begins something that cannot be followed without running it. */
static bool is_opaque(Span word)
{
    return strcspn(word.start, "()`<#") < word.length;
}

static bool is_assignment(Span word)
{
    size_t name = strspn(word.start, NAME_CHARACTERS);

    return name > 0 && name < word.length && word.start[name] == '=';
}

/* Returns whether the next command of the list can be checked too. */
static bool check_simple_command(const char *name, const char **rest, char *const *environment,
                                 Error *error)
{
    Span word = next_word(rest);
    Buf kind = {0};

    while (is_assignment(word) && !is_opaque(word) && !text_starts_with(word.start, "PATH="))
        word = next_word(rest);
    if (word.length == 0 || is_assignment(word) || is_opaque(word) ||
        memchr(word.start, '>', word.length) != NULL || (*rest)[strspn(*rest, BLANKS)] == '(')
        return false;

    char *script = mem_format(LOOK_UP, SPAN_ARGS(word));
    if (capture_program((char *[]){"/bin/sh", "-c", script, NULL}, environment, &kind, error) &&
        kind.length == 0) {
        error_set(error, "could not find the program %.*s of the %s command", SPAN_ARGS(word),
                  name);
        error_hint(error, "Correct --%s-command, or install the program. It must be executable.",
                   name);
    }

    bool goes_on =
        text_is(kind.data, "program\n") || span_is(word, "echo") || span_is(word, "true");
    while (goes_on && (word = next_word(rest)).length > 0)
        goes_on = !is_opaque(word);
    *rest += strspn(*rest, SEPARATORS BLANKS);
    buf_free(&kind);
    free(script);
    return goes_on;
}

bool command_check(const char *name, const char *command, char *const *environment, Error *error)
{
    Buf output = {0};
    bool ok = capture_program((char *[]){"/bin/sh", "-n", "-c", (char *)command, NULL}, environment,
                              &output, error) ||
              error_set(error, "the %s command has a syntax error", name);

    while (ok && check_simple_command(name, &command, environment, error))
        continue;
    buf_free(&output);
    return !error_is_set(error);
}
