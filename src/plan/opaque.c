#include "plan/opaque.h"

#include <stdlib.h>
#include <string.h>

/* An entry that a function's body can use by name. */
typedef struct Callable {
    size_t position;
    Span body;       /* empty unless it is a function in an interpreted language */
    bool expandable; /* the server may inline it, or run it while planning */
} Callable;

/* One of a list of callables that use the same name or entry. */
typedef struct Use {
    uint32_t callable;
    uint32_t next; /* index + 1, or 0 */
} Use;

typedef struct Search {
    const Relations *relations;
    VEC(Callable) callables;
    bool *reaches; /* by entry: using it may use a relation */
    bool *opaque;
    Buf word;

    /* Lists in "uses".  Each is emptied as it is followed, which keeps the search linear. */
    VEC(Use) uses;
    Map users_of_word;
    uint32_t *users_of_entry;
    uint32_t users_of_anything; /* all bodies, for what no scan would find, such as a cast */
    IndexVec pending; /* callables that reach a relation, and whose users are not marked */
} Search;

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

static void add_use(Search *search, uint32_t *list, uint32_t callable)
{
    if (*list != 0 && search->uses.items[*list - 1].callable == callable)
        return;
    vec_push(&search->uses, ((Use){callable, *list}));
    *list = (uint32_t)search->uses.count;
}

static uint32_t *users_of_current_word(Search *search)
{
    uint32_t *list = map_slot(&search->users_of_word, buf_span(&search->word));

    if (*list == MAP_NONE)
        *list = 0;
    return list;
}

static void index_uses(Search *search, uint32_t index)
{
    const Archive *archive = search->relations->archive;
    const Callable *callable = &search->callables.items[index];
    const ArchiveEntry *entry = &archive->entries.items[callable->position];

    for (Span body = callable->body; next_word(&body, &search->word);) {
        add_use(search, users_of_current_word(search), index);
        add_use(search, &search->users_of_anything, index);
    }
    for (uint32_t i = 0; i < entry->dependency_count; i++) {
        uint32_t other = archive_find(archive, entry->dependencies[i]);

        if (other != ARCHIVE_NO_ENTRY)
            add_use(search, &search->users_of_entry[other], index);
    }
}

static void mark_users(Search *search, uint32_t *list)
{
    for (; *list != 0; *list = search->uses.items[*list - 1].next) {
        uint32_t index = search->uses.items[*list - 1].callable;
        const Callable *callable = &search->callables.items[index];

        if (search->reaches[callable->position])
            continue;
        search->reaches[callable->position] = true;
        search->opaque[callable->position] = callable->expandable;
        vec_push(&search->pending, index);
    }
}

/* A name counts as mentioned when its first word is. */
static void mark_mentions(Search *search, const ArchiveEntry *entry)
{
    Span text = span_of(entry->tag);

    if (next_word(&text, &search->word) && !text_is(entry->desc, "CAST"))
        mark_users(search, users_of_current_word(search));
    else
        mark_users(search, &search->users_of_anything);
}

static void read_function(const Script *script, Callable *function)
{
    vec_each (statement, &script->statements) {
        Cursor cursor = statement->tokens;
        Buf language = {0};
        Span name;

        if (!sql_take(&cursor, "CREATE FUNCTION", NULL) || !sql_seek(&cursor, "LANGUAGE %i", &name))
            continue;
        sql_decode_name(&language, name);
        if (!text_is(language.data, "c") && !text_is(language.data, "internal"))
            function->body = sql_rest(cursor);
        function->expandable =
            text_is(language.data, "sql") || sql_seek(&cursor, "IMMUTABLE", NULL);
        buf_free(&language);
    }
}

/* Returns whether any function has a body to look into. */
static bool find_callables(Search *search)
{
    static const char *const kinds[] = {"FUNCTION", "DOMAIN", "OPERATOR", "CAST", "AGGREGATE"};
    const Archive *archive = search->relations->archive;
    Script script = {0};
    bool any_body = false;

    vec_each (entry, &archive->entries) {
        Callable callable = {.position = archive_position(archive, entry)};

        if (text_is(entry->desc, "FUNCTION") &&
            script_parse(&script, entry->defn, archive->standard_strings))
            read_function(&script, &callable);

        /* Reading any value of a domain runs its checks, whatever their volatility. */
        callable.expandable |= text_is(entry->desc, "DOMAIN");
        any_body |= callable.body.length > 0;
        for (size_t i = 0; i < lengthof(kinds); i++)
            if (text_is(entry->desc, kinds[i]))
                vec_push(&search->callables, callable);
    }
    script_free(&script);
    return any_body;
}

/* Whether the entry depends on a flagged one.  A relation passes a flag on only as a row type. */
static bool depends_on(const Search *search, size_t position, const bool *flags)
{
    const Archive *archive = search->relations->archive;
    const ArchiveEntry *entry = &archive->entries.items[position];

    for (uint32_t i = 0; i < entry->dependency_count; i++) {
        uint32_t other = archive_find(archive, entry->dependencies[i]);

        if (other != ARCHIVE_NO_ENTRY && flags[other] &&
            (relations_of_entry(search->relations, &archive->entries.items[other]) == NULL ||
             (kind_of(entry)->flags & KIND_MAKES_TYPE)))
            return true;
    }
    return false;
}

static void mark_callables(Search *search)
{
    const Archive *archive = search->relations->archive;

    for (uint32_t i = 0; i < search->callables.count; i++)
        index_uses(search, i);
    vec_each (relation, &search->relations->all)
        mark_mentions(search, relation->entry);

    /* Dynamic SQL may compute the name of a relation. */
    buf_truncate(&search->word, 0);
    buf_add_text(&search->word, "execute");
    if (search->relations->all.count > 0)
        mark_users(search, users_of_current_word(search));
    while (search->pending.count > 0) {
        size_t position =
            search->callables.items[search->pending.items[--search->pending.count]].position;

        mark_mentions(search, &archive->entries.items[position]);
        mark_users(search, &search->users_of_entry[position]);
    }
}

bool *opaque_find(const Relations *relations)
{
    size_t count = relations->archive->entries.count;
    Search search = {.relations = relations,
                     .reaches = mem_alloc(count, sizeof(bool)),
                     .opaque = mem_alloc(count, sizeof(bool)),
                     .users_of_entry = mem_alloc(count, sizeof(uint32_t))};

    if (find_callables(&search)) {
        mark_callables(&search);

        /* Dependencies precede their dependents, so one pass carries the flag all the way. */
        for (size_t i = 0; i < count; i++)
            search.opaque[i] = search.opaque[i] || depends_on(&search, i, search.opaque);
    }
    free(search.callables.items);
    free(search.reaches);
    free(search.uses.items);
    free(search.users_of_entry);
    free(search.pending.items);
    map_free(&search.users_of_word);
    buf_free(&search.word);
    return search.opaque;
}

/* With an empty search path, the name of any object but a built-in one has its schema. */
static bool holds_qualified_name(Span literal)
{
    for (size_t i = 1; i < literal.length; i++) {
        char c = literal.start[i];

        if (literal.start[i - 1] == '.' &&
            (c == '"' || c == '\\' || (is_word_byte(c) && (c < '0' || c > '9'))))
            return true;
    }
    return false;
}

/* An array of a type such as regclass, or any type that is not built in. */
static bool is_cast_to_container(Cursor cursor)
{
    Span type;

    if (!sql_take(&cursor, "::", NULL) || sql_take(&cursor, "pg_catalog.", NULL))
        return false;
    return sql_take(&cursor, "%q", NULL) ||
           (sql_take(&cursor, "%i [", &type) &&
            (text_starts_with(type.start, "reg") || text_starts_with(type.start, "\"reg")));
}

bool opaque_has_naming_value(const Script *script)
{
    vec_each (statement, &script->statements) {
        Cursor cursor = statement->tokens;
        bool bare =
            sql_take(&cursor, "ALTER TABLE ONLY %q ATTACH PARTITION", NULL) ||
            (sql_take(&cursor, "SELECT pg_catalog.binary_upgrade_set_missing_value(", NULL) &&
             sql_seek(&cursor, ",", NULL));

        while (cursor.at < cursor.end) {
            const Token *token = cursor.at++;

            if (token->type == TOKEN_STRING && (bare || is_cast_to_container(cursor)) &&
                holds_qualified_name(token->text))
                return true;
        }
    }
    return false;
}
