#include "plan/effects.h"

#include <stdlib.h>
#include <string.h>

/* One pass in archive order suffices, because whatever an entry names has been defined before. */
typedef struct Search {
    Relations *relations;
    const Map *existing;
    Map active;            /* the types and relations whose rows run code, keyed like "existing" */
    bool active_partition; /* one of them is in a partition tree */
    bool *hidden;          /* by entry: code that SQL calls without naming it */
    Script script;         /* of the current entry */
    Buf key;
} Search;

static Span key_of_name(Search *search, Span qualified_name)
{
    buf_truncate(&search->key, 0);
    sql_decode_name(&search->key, qualified_name);
    return buf_span(&search->key);
}

static Span key_of_entry(Search *search, const ArchiveEntry *entry)
{
    buf_truncate(&search->key, 0);
    buf_add_text(&search->key, entry->schema ? entry->schema : "");
    buf_add_char(&search->key, '\0');
    buf_add_text(&search->key, entry->tag);
    return buf_span(&search->key);
}

static void activate(Search *search, Span key)
{
    *map_slot(&search->active, key) = 1;
}

/* What exists already need not be what the archive describes. */
static bool is_active(const Search *search, Span key)
{
    return map_get(&search->active, key) != MAP_NONE || map_get(search->existing, key) != MAP_NONE;
}

static Cursor all_tokens(const Search *search)
{
    const Token *tokens = search->script.tokens.items;

    return (Cursor){tokens, tokens ? tokens + search->script.tokens.count : NULL};
}

/* Moves past the next match of the pattern, at any depth. */
static bool find(Cursor *cursor, const char *pattern, Span *captures)
{
    for (; cursor->at < cursor->end; cursor->at++)
        if (sql_take(cursor, pattern, captures))
            return true;
    return false;
}

static bool names_active(Search *search)
{
    Span name;

    for (Cursor cursor = all_tokens(search); find(&cursor, "%q", &name);)
        if (is_active(search, key_of_name(search, name)))
            return true;
    return false;
}

/* Built-in functions that run queries, or look at relations, sequences or large objects. */
static bool is_inquisitive(Span name)
{
    static const char *const beginnings[] = {
        "query_to_xml", "table_to_xml", "cursor_to_xml", "schema_to_xml", "database_to_xml",
        "ts_stat",      "ts_rewrite",   "nextval",       "currval",       "lastval",
        "setval",       "lo_",          "loread",        "lowrite",       "pg_"};

    for (size_t i = 0; i < lengthof(beginnings); i++)
        if (name.length >= strlen(beginnings[i]) && text_starts_with(name.start, beginnings[i]))
            return true;
    return false;
}

/* pg_dump's search path is empty, so all that is not built in has its schema. */
static bool calls_code(Cursor cursor)
{
    Span name;

    while (cursor.at < cursor.end) {
        if (sql_take(&cursor, "%s :: %q", NULL))
            continue;
        if (sql_take(&cursor, "%q (", NULL) || sql_take(&cursor, "OPERATOR (", NULL) ||
            sql_take(&cursor, ":: %q", NULL))
            return true;
        if (sql_take(&cursor, "%i (", &name)) {
            if (is_inquisitive(name))
                return true;
        } else {
            cursor.at++;
        }
    }
    return false;
}

/* A default is left out: it does not run, since COPY has a value for its column. */
static bool checks_call_code(const Search *search)
{
    for (Cursor cursor = all_tokens(search); cursor.at < cursor.end;) {
        if (!sql_take(&cursor, "CHECK", NULL) && !sql_take(&cursor, "GENERATED ALWAYS AS", NULL) &&
            !sql_take(&cursor, "PARTITION BY %i", NULL)) {
            cursor.at++;
            continue;
        }

        const Token *start = cursor.at;
        if (sql_take(&cursor, "%p", NULL) && calls_code((Cursor){start, cursor.at}))
            return true;
    }
    return false;
}

static bool depends_on_hidden(const Search *search, const ArchiveEntry *entry)
{
    for (uint32_t i = 0; i < entry->dependency_count; i++) {
        uint32_t other = archive_find(search->relations->archive, entry->dependencies[i]);

        if (other != ARCHIVE_NO_ENTRY && search->hidden[other])
            return true;
    }
    return false;
}

static void look_ahead(Search *search, const ArchiveEntry *entry)
{
    const Archive *archive = search->relations->archive;

    if (text_is(entry->desc, "OPERATOR CLASS") || text_is(entry->desc, "OPERATOR"))
        search->hidden[archive_position(archive, entry)] = true;
    for (uint32_t i = 0; i < entry->dependency_count; i++) {
        uint32_t other = archive_find(archive, entry->dependencies[i]);

        if (other == ARCHIVE_NO_ENTRY)
            continue;

        /* What uses a cast depends on its function.  A placeholder view gets its query late. */
        const ArchiveEntry *needed = &archive->entries.items[other];
        if (text_is(entry->desc, "CAST") && text_is(needed->desc, "FUNCTION"))
            search->hidden[other] = true;
        if (text_is(entry->desc, "RULE") && text_is(needed->desc, "VIEW"))
            activate(search, key_of_entry(search, needed));
    }
}

/* For an entry that makes a type or a relation. */
static bool defines_code(const Search *search, const ArchiveEntry *entry)
{
    Cursor cursor = all_tokens(search);

    /* A base type has an input function, and a range may have a canonical one. */
    if (text_is(entry->desc, "TYPE"))
        return sql_take(&cursor, "CREATE TYPE %q (", NULL) || find(&cursor, "canonical =", NULL);
    if (text_is(entry->desc, "TABLE") || text_is(entry->desc, "DOMAIN"))
        return checks_call_code(search);
    return text_is(entry->desc, "FOREIGN TABLE") || calls_code(cursor);
}

static void study_definition(Search *search, const ArchiveEntry *entry, bool lexed)
{
    const Relation *relation = relations_of_entry(search->relations, entry);
    Cursor cursor = all_tokens(search);
    Span name;

    if (lexed && !defines_code(search, entry) && !names_active(search) &&
        !depends_on_hidden(search, entry))
        return;
    activate(search, key_of_entry(search, entry));
    if (find(&cursor, "multirange_type_name = %q", &name))
        activate(search, key_of_name(search, name));

    /* Before 14, pg_dump attached a partition in the entry that creates it. */
    search->active_partition |= (relation != NULL && relation->parent != NULL) ||
                                strstr(entry->defn, "ATTACH PARTITION") != NULL;
}

/* A partition takes on its parent's key, and the triggers and indexes of one that exists. */
static void study_attachment(Search *search)
{
    Cursor cursor = all_tokens(search);
    Span name;

    if (names_active(search) && find(&cursor, "ATTACH PARTITION %q", &name)) {
        activate(search, key_of_name(search, name));
        search->active_partition = true;
    }
}

/* The refresh of a materialized view builds its indexes again. */
static Effect study_index(Search *search, const ArchiveEntry *entry)
{
    Cursor cursor = all_tokens(search);
    Span name;

    if (!calls_code(cursor) && !depends_on_hidden(search, entry))
        return EFFECT_NONE;
    if (find(&cursor, "ON %q", &name))
        activate(search, key_of_name(search, name));
    return EFFECT_READS;
}

static bool is_plain_load(Search *search, const ArchiveEntry *entry)
{
    Cursor cursor = all_tokens(search);
    Cursor column;
    uint32_t columns = 0;
    Span name;

    if (!sql_take(&cursor, "COPY %q", &name))
        return false;

    const Relation *table = relations_named(search->relations, name);
    if (table == NULL || table->entry->defn[0] == '\0') {
        /* A column that is left out is generated, or gets its default. */
        if (sql_take(&cursor, "(", NULL))
            while (sql_next_element(&cursor, &column))
                columns++;
        return map_get(search->existing, key_of_name(search, name)) == columns;
    }

    /* Rows that are loaded through a root may land in any partition. */
    if (search->active_partition &&
        (!text_is(table->entry->tag, entry->tag) || !text_is(table->entry->schema, entry->schema)))
        return false;
    for (; table != NULL; table = table->parent)
        if (is_active(search, key_of_entry(search, table->entry)))
            return false;
    return true;
}

static bool parse(Search *search, const char *sql)
{
    return script_parse(&search->script, sql, search->relations->archive->standard_strings);
}

static Effect study(Search *search, const ArchiveEntry *entry)
{
    const char *desc = entry->desc;
    bool known = search->existing != NULL;

    if (entry->has_data && !text_is_empty(entry->copy))
        return known && parse(search, entry->copy) && is_plain_load(search, entry) ? EFFECT_NONE
                                                                                   : EFFECT_ORDERED;
    if (entry->defn[0] == '\0')
        return EFFECT_NONE;
    if (text_is(desc, "MATERIALIZED VIEW DATA"))
        return known && parse(search, entry->defn) && !names_active(search) ? EFFECT_NONE
                                                                            : EFFECT_ORDERED;
    if (text_is(desc, "INDEX") || text_is(desc, "CONSTRAINT") || text_is(desc, "CHECK CONSTRAINT"))
        return parse(search, entry->defn) ? study_index(search, entry) : EFFECT_READS;
    if (known && (kind_of(entry)->flags & KIND_MAKES_TYPE))
        study_definition(search, entry, parse(search, entry->defn));
    else if (known && text_is(desc, "TABLE ATTACH") && parse(search, entry->defn))
        study_attachment(search);
    return EFFECT_NONE;
}

Effect *effects_find(Relations *relations, const Map *existing)
{
    const Archive *archive = relations->archive;
    Effect *effects = mem_alloc(archive->entries.count, sizeof(Effect));
    Search search = {.relations = relations,
                     .existing = existing,
                     .hidden = mem_alloc(archive->entries.count, sizeof(bool))};

    vec_each (entry, &archive->entries)
        look_ahead(&search, entry);
    vec_each (entry, &archive->entries)
        effects[archive_position(archive, entry)] = study(&search, entry);
    map_free(&search.active);
    free(search.hidden);
    script_free(&search.script);
    buf_free(&search.key);
    return effects;
}
