#include "plan/opaque.h"

#include <stdlib.h>
#include <string.h>

typedef struct Function {
    const ArchiveEntry *entry;
    Span body;
    bool expandable;
    bool reaches_relation;
} Function;

static bool is_word_byte(char c)
{
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') || c == '_' ||
           (c & 0x80) != 0;
}

/*
 * Cuts the next run of name characters off the text, in lower case.  Bodies are scanned by
 * words and not lexed, because they are in any language and may keep SQL in strings.
 */
static bool next_word(Span *text, Buf *word)
{
    buf_truncate(word, 0);
    for (; text->length > 0; text->start++, text->length--) {
        char c = *text->start;

        if (is_word_byte(c))
            buf_add_char(word, (char)(c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c));
        else if (word->length > 0)
            break;
    }
    return word->length > 0;
}

/* A name counts as mentioned when its first word is.  Returns false if it has no word. */
static bool add_name(Map *words, const char *name, Buf *word)
{
    Span text = span_of(name);

    if (!next_word(&text, word))
        return false;
    *map_slot(words, buf_span(word)) = 1;
    return true;
}

static bool mentions_any(Span body, const Map *words, Buf *word)
{
    while (next_word(&body, word))
        if (map_get(words, buf_span(word)) != MAP_NONE)
            return true;
    return false;
}

static bool read_function(const Script *script, Function *function)
{
    vec_each (statement, &script->statements) {
        Cursor cursor = statement->tokens;
        Buf language = {0};
        Span name;

        if (!sql_take(&cursor, "CREATE FUNCTION", NULL) || !sql_seek(&cursor, "LANGUAGE %i", &name))
            continue;
        sql_decode_name(&language, name);
        bool compiled = text_is(language.data, "c") || text_is(language.data, "internal");
        function->body = sql_rest(cursor);
        function->expandable =
            text_is(language.data, "sql") || sql_seek(&cursor, "IMMUTABLE", NULL);
        buf_free(&language);
        return !compiled;
    }
    return false;
}

static void mark_functions(const Relations *relations, bool *opaque)
{
    const Archive *archive = relations->archive;
    VEC(Function) functions = {0};
    Script script = {0};
    Map words = {0};
    Buf word = {0};
    bool wordless = false;

    vec_each (entry, &archive->entries) {
        Function function = {.entry = entry};

        if (text_is(entry->desc, "FUNCTION") &&
            script_parse(&script, entry->defn, archive->standard_strings) &&
            read_function(&script, &function))
            vec_push(&functions, function);
    }
    if (functions.count > 0)
        vec_each (relation, &relations->all)
            wordless |= !add_name(&words, relation->entry->tag, &word);

    for (bool changed = true; changed;) {
        changed = false;
        vec_each (function, &functions) {
            if (function->reaches_relation ||
                !(wordless || mentions_any(function->body, &words, &word)))
                continue;
            function->reaches_relation = changed = true;
            opaque[function->entry - archive->entries.items] = function->expandable;
            wordless |= !add_name(&words, function->entry->tag, &word);
        }
    }
    free(functions.items);
    script_free(&script);
    map_free(&words);
    buf_free(&word);
}

bool *opaque_find(const Relations *relations)
{
    const Archive *archive = relations->archive;
    bool *opaque = mem_alloc(archive->entries.count, sizeof(*opaque));

    mark_functions(relations, opaque);

    /* Dependencies precede their dependents, so one pass carries the flag all the way. */
    for (size_t i = 0; i < archive->entries.count; i++) {
        const ArchiveEntry *entry = &archive->entries.items[i];

        for (uint32_t d = 0; d < entry->dependency_count && !opaque[i]; d++) {
            uint32_t other = archive_find(archive, entry->dependencies[d]);

            opaque[i] = other != ARCHIVE_NO_ENTRY && opaque[other] &&
                        relations_of_entry(relations, &archive->entries.items[other]) == NULL;
        }
    }
    return opaque;
}
