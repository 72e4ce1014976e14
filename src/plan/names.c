#include "plan/names.h"

#include <stdlib.h>
#include <string.h>

/* Array names of two types can only collide if the types agree in this many leading bytes. */
#define TYPE_STEM_LIMIT 54

/* A clash adds a counter to a name.  This many digits are provided for. */
#define COUNTER_DIGITS 4

#define LONGEST_CHARACTER 4

size_t names_longest_length(Span text)
{
    size_t length = 0;

    for (size_t i = 0; i < text.length; i++)
        length += (text.start[i] & 0x80) ? LONGEST_CHARACTER : 1;
    return length;
}

static Span make_key(Names *names, char space, const char *schema, Span name)
{
    buf_truncate(&names->key, 0);
    buf_add_char(&names->key, space);
    buf_add_text(&names->key, schema ? schema : "");
    buf_add_char(&names->key, '\0');
    buf_add_span(&names->key, name);
    return buf_span(&names->key);
}

/* A generated name depends on all who have claimed it before, and on its own table's checks. */
static void note_dependence(Names *names, const Claim *claim, bool exclusive)
{
    const Graph *graph = names->graph;
    size_t step = graph->steps.count - 1;

    if (exclusive ? claim->writer == 0 && claim->readers == 0 : claim->writer != step + 1)
        return;
    names->order_dependent[step] = true;
    if (claim->writer != 0)
        names->order_dependent[claim->writer - 1] = true;
    for (uint32_t i = claim->readers; i != 0; i = graph->readers.items[i - 1].to)
        names->order_dependent[graph->readers.items[i - 1].from] = true;
}

static void claim_key(Names *names, Span key, bool exclusive)
{
    uint32_t *index = map_slot(&names->claim_by_key, key);

    if (*index == MAP_NONE) {
        *index = (uint32_t)names->claims.count;
        vec_push(&names->claims, (Claim){0});
    }
    if (names->order_dependent != NULL)
        note_dependence(names, &names->claims.items[*index], exclusive);
    (exclusive ? graph_own : graph_share)(names->graph, &names->claims.items[*index]);
}

void names_claim_constraints(Names *names, const char *schema, bool exclusive)
{
    claim_key(names, make_key(names, 'c', schema, span_of("")), exclusive);
}

static Span type_stem(const char *name)
{
    Span stem = span_of(name + strspn(name, "_"));

    stem.length = MIN_OF(stem.length, TYPE_STEM_LIMIT);
    return stem;
}

static Span without_digits(Span name)
{
    while (name.length > 0 && name.start[name.length - 1] >= '0' &&
           name.start[name.length - 1] <= '9')
        name.length--;
    return name;
}

/*
 * "foo" wants "_foo" for its array.  If that is taken, 15 goes on to "__foo" and later majors
 * to "_foo_1", which "foo_1" wants too.  So a type is contested if its stem is shared, or is a
 * shared stem followed by counters.  This returns the shortest such stem, or one without a start.
 */
static Span contested_stem(Names *names, const ArchiveEntry *entry)
{
    Span shortest = {0};

    for (Span stem = type_stem(entry->tag);; stem.length--) {
        uint32_t count = map_get(&names->type_stems, make_key(names, 't', entry->schema, stem));
        size_t length = stem.length;

        if (count != MAP_NONE && count > 1)
            shortest = stem;
        stem = without_digits(stem);
        if (stem.length == length || stem.length == 0 || stem.start[stem.length - 1] != '_')
            return shortest;
    }
}

/* Many leading underscores leave fewer bytes than a stem to tell two names apart. */
static bool competes_with_any(const ArchiveEntry *entry)
{
    return strspn(entry->tag, "_") > 2;
}

Span names_array_contest(Names *names, const ArchiveEntry *entry)
{
    Span stem = contested_stem(names, entry);

    if (map_get(&names->type_stems, make_key(names, '_', entry->schema, span_of(""))) != MAP_NONE)
        return buf_span(&names->key);
    return stem.start ? make_key(names, 't', entry->schema, stem) : stem;
}

void names_claim_array_type(Names *names, const ArchiveEntry *entry)
{
    bool contested = competes_with_any(entry) || contested_stem(names, entry).start != NULL;

    claim_key(names, make_key(names, 'a', entry->schema, span_of("")), contested);
}

/*
 * Claims BASE_not_null with any counter.  The server cuts long names at character boundaries.
 * Leaving the non-ASCII bytes out of a long key gives equal names equal keys in any encoding.
 */
static void claim_not_null_base(Names *names, const char *schema, Span base, size_t uncut_length,
                                bool generated)
{
    bool is_long = uncut_length + strlen(NOT_NULL_SUFFIX) + COUNTER_DIGITS + 6 > NAME_LIMIT;

    make_key(names, 'n', schema, span_of(""));
    for (size_t i = 0; i < base.length; i++)
        if (!is_long || (base.start[i] & 0x80) == 0)
            buf_add_char(&names->key, base.start[i]);
    claim_key(names, buf_span(&names->key), generated);
}

/* A name that is too long loses bytes from whichever of its two parts is longer. */
static void claim_generated(Names *names, const char *schema, Span table, Span column)
{
    size_t separator = column.length > 0;
    size_t uncut_length = table.length + separator + column.length;
    Buf base = {0};

    for (size_t digits = 0; digits <= COUNTER_DIGITS; digits++) {
        size_t room = NAME_LIMIT - strlen(NOT_NULL_SUFFIX) - digits - separator;

        if (digits > 0 && table.length + column.length <= room)
            continue;
        while (table.length + column.length > room)
            (table.length > column.length ? &table : &column)->length--;
        buf_truncate(&base, 0);
        buf_add_span(&base, table);
        buf_add(&base, "_", separator);
        buf_add_span(&base, column);
        claim_not_null_base(names, schema, buf_span(&base), uncut_length, true);
    }
    buf_free(&base);
}

/* Any number of tables may spell out the same name. */
static void claim_explicit(Names *names, const char *schema, Span name)
{
    size_t suffix = strlen(NOT_NULL_SUFFIX);

    name = without_digits(name);
    if (name.length >= suffix &&
        span_is((Span){name.start + name.length - suffix, suffix}, NOT_NULL_SUFFIX)) {
        name.length -= suffix;
        claim_not_null_base(names, schema, name, name.length, false);
    }
}

static Span decoded(Buf *buffer, const Token *token)
{
    buf_truncate(buffer, 0);
    sql_decode_name(buffer, token->text);
    return buf_span(buffer);
}

/* The column of a NOT NULL is the first name of its list element, or the name after it. */
void names_claim_not_null(Names *names, const ArchiveEntry *entry, const Script *script)
{
    const Token *tokens = script->tokens.items;
    const Token *column = NULL;
    size_t depth = 0;
    Span owner = span_of(entry->tag);
    Buf name = {0};

    if (text_is(entry->desc, "DOMAIN"))
        claim_generated(names, entry->schema, owner, span_of(""));
    for (size_t i = 0; i + 2 < script->tokens.count; i++) {
        const Token *token = &tokens[i];

        depth += token_is(token, "(") || token_is(token, "[");
        depth -= depth > 0 && (token_is(token, ")") || token_is(token, "]"));
        if ((depth == 1 && (token_is(token, "(") || token_is(token, ","))) ||
            token_is(token, "COLUMN")) {
            column = token + 1;
        } else if (token_is(token, "CONSTRAINT")) {
            claim_explicit(names, entry->schema,
                           decoded(&name, token + (token_is(token + 1, "TRIGGER") ? 2 : 1)));
        } else if (depth <= 1 && column != NULL && token_is(token, "NOT") &&
                   token_is(token + 1, "NULL") && (i < 2 || !token_is(token - 2, "CONSTRAINT"))) {
            claim_generated(names, entry->schema, owner,
                            decoded(&name, column == token ? token + 2 : column));
        }
    }
    buf_free(&name);
}

static void claim_every_not_null(Names *names, const Archive *archive)
{
    Script script = {0};

    vec_each (entry, &archive->entries) {
        graph_add(names->graph, (Step){0});
        if ((kind_of(entry)->flags & KIND_CONSTRAINS) &&
            script_parse(&script, entry->defn, archive->standard_strings))
            names_claim_not_null(names, entry, &script);
    }
    script_free(&script);
    names_free(names);
}

/* In a graph that has only these claims, every edge joins two competitors. */
bool *names_find_contested_not_null(const Archive *archive)
{
    bool *contested = mem_alloc(archive->entries.count, sizeof(bool));
    Graph graph = {0};

    claim_every_not_null(&(Names){.graph = &graph}, archive);
    vec_each (edge, &graph.edges)
        contested[edge->from] = contested[edge->to] = true;
    graph_free(&graph);
    return contested;
}

bool *names_find_order_dependent(const Archive *archive)
{
    bool *dependent = mem_alloc(archive->entries.count, sizeof(bool));
    Graph graph = {0};

    claim_every_not_null(&(Names){.graph = &graph, .order_dependent = dependent}, archive);
    graph_free(&graph);
    return dependent;
}

void names_init(Names *names, const Archive *archive, Graph *graph)
{
    *names = (Names){.graph = graph};
    vec_each (entry, &archive->entries) {
        if (kind_of(entry)->flags & KIND_MAKES_TYPE) {
            Span key = make_key(names, 't', entry->schema, type_stem(entry->tag));
            uint32_t *count = map_slot(&names->type_stems, key);

            *count = *count == MAP_NONE ? 1 : *count + 1;
            if (competes_with_any(entry))
                *map_slot(&names->type_stems, make_key(names, '_', entry->schema, span_of(""))) = 1;
        }
    }
}

void names_free(Names *names)
{
    map_free(&names->claim_by_key);
    map_free(&names->type_stems);
    free(names->claims.items);
    buf_free(&names->key);
}
