#include "plan/kind.h"

#define TABLE_FLAGS (KIND_EVALUATES | KIND_MAKES_TYPE | KIND_CONSTRAINS)

/* The kinds that come in thousands stand first, because the search is linear. */
static const Kind kinds[] = {
    {"BLOB", LANE_LARGE_OBJECT, OWNER_LARGE_OBJECTS, 0, 2, 1},
    {"ACL", LANE_REMARK, OWNER_NONE, 0, 10, 1},
    {"TABLE", LANE_RELATION, OWNER_BY_NAME, TABLE_FLAGS, 70, 5},
    {"SEQUENCE", LANE_RELATION, OWNER_BY_NAME, 0, 30, 2},
    {"SEQUENCE OWNED BY", LANE_PART, OWNER_NONE, 0, 10, 1},
    {"SEQUENCE SET", LANE_PART, OWNER_NONE, KIND_INDEPENDENT, 3, 1},
    {"DEFAULT", LANE_PART, OWNER_NONE, 0, 12, 1},
    {"COMMENT", LANE_REMARK, OWNER_NONE, 0, 6, 1},
    {"INDEX", LANE_PART, OWNER_NONE, KIND_EVALUATES | KIND_MAKES_INDEX, 35, 2},
    {"CONSTRAINT", LANE_PART, OWNER_NONE, KIND_EVALUATES | KIND_MAKES_INDEX | KIND_CONSTRAINS, 40,
     3},
    {"FK CONSTRAINT", LANE_PART, OWNER_NONE, KIND_EVALUATES | KIND_CONSTRAINS, 45, 5},
    {"STATISTICS DATA", LANE_PART, OWNER_NONE, KIND_EVALUATES | KIND_FOLLOWS_ALL, 20, 2},
    {"TABLE DATA", LANE_PART, OWNER_NONE, KIND_FOLLOWS_ALL | KIND_INDEPENDENT, 30, 4},
    {"BLOBS", LANE_PART, OWNER_NONE, KIND_FOLLOWS_ALL | KIND_INDEPENDENT, 2000, 1},
    {"MATERIALIZED VIEW DATA", LANE_PART, OWNER_NONE, 0, 8000, 20},
    {"TABLE ATTACH", LANE_PART, OWNER_NONE, KIND_EVALUATES | KIND_WHOLE_TREE | KIND_EARLY, 50, 2},
    {"INDEX ATTACH", LANE_PART, OWNER_NONE, KIND_EVALUATES | KIND_WHOLE_TREE, 25, 3},
    {"CHECK CONSTRAINT", LANE_PART, OWNER_NONE, KIND_EVALUATES | KIND_CONSTRAINS, 20, 1},
    {"TRIGGER", LANE_PART, OWNER_NONE, KIND_CONSTRAINS, 20, 2},
    {"POLICY", LANE_PART, OWNER_NONE, 0, 20, 2},
    {"ROW SECURITY", LANE_PART, OWNER_NONE, 0, 10, 1},
    {"RULE", LANE_PART, OWNER_NONE, 0, 40, 3},
    {"STATISTICS", LANE_PART, OWNER_BY_NAME, KIND_EVALUATES, 20, 2},
    {"EXTENDED STATISTICS DATA", LANE_PART, OWNER_NONE, KIND_EVALUATES, 30, 2},
    {"VIEW", LANE_RELATION, OWNER_BY_NAME, KIND_MAKES_TYPE, 70, 4},
    {"MATERIALIZED VIEW", LANE_RELATION, OWNER_BY_NAME, KIND_EVALUATES | KIND_MAKES_TYPE, 90, 7},
    {"FOREIGN TABLE", LANE_RELATION, OWNER_BY_NAME, TABLE_FLAGS, 50, 3},
    {"FUNCTION", LANE_DEFINITION, OWNER_FROM_DROP, 0, 15, 2},
    {"PROCEDURE", LANE_DEFINITION, OWNER_FROM_DROP, 0, 15, 2},
    {"TYPE", LANE_DEFINITION, OWNER_BY_NAME, KIND_MAKES_TYPE, 30, 3},
    {"DOMAIN", LANE_DEFINITION, OWNER_BY_NAME, KIND_MAKES_TYPE | KIND_CONSTRAINS, 25, 2},
    {"SCHEMA", LANE_DEFINITION, OWNER_BY_NAME, 0, 10, 1},
    {"SECURITY LABEL", LANE_REMARK, OWNER_NONE, 0, 6, 1},
    {"BLOB METADATA", LANE_LARGE_OBJECT, OWNER_LARGE_OBJECTS, 0, 2, 1},

    {"DATABASE", LANE_DATABASE, OWNER_BY_NAME, 0, 0, 0},
    {"DATABASE PROPERTIES", LANE_DATABASE, OWNER_NONE, 0, 0, 0},

    /* Not pg_dump's: see shortcut/edit.h. */
    {"CHECKS OF TABLE", LANE_PART, OWNER_NONE, 0, 30, 1},
    {"PARTITION CONSTRAINTS", LANE_PART, OWNER_NONE, 0, 1, 1},
    {"INHERITANCE", LANE_PART, OWNER_NONE, 0, 5000, 1},
    {"BARRIER", LANE_SERIAL, OWNER_NONE, 0, 1, 0},

    /* Not pg_dump's: these bring a staged database up to date. */
    {"STAGED CATALOGS", LANE_ALONE, OWNER_NONE, 0, 100, 1},
    {"STAGED CHANGE", LANE_SERIAL, OWNER_NONE, 0, 30, 8},
    {"STAGED VALUES", LANE_PART, OWNER_NONE, KIND_INDEPENDENT, 2500, 1},

    /* Their TRUNCATE deletes files at once, which no rollback undoes. */
    {"pg_largeobject", LANE_ALONE, OWNER_NONE, 0, 50, 3},
    {"pg_largeobject_metadata", LANE_ALONE, OWNER_NONE, 0, 50, 3},

    {"ACCESS METHOD", LANE_SERIAL, OWNER_NONE, 0, 10, 1},
    {"ACL LANGUAGE", LANE_SERIAL, OWNER_NONE, 0, 10, 1},
    {"AGGREGATE", LANE_SERIAL, OWNER_FROM_DROP, 0, 20, 2},
    {"CAST", LANE_SERIAL, OWNER_NONE, 0, 10, 1},
    {"COLLATION", LANE_SERIAL, OWNER_BY_NAME, 0, 10, 1},
    {"CONVERSION", LANE_SERIAL, OWNER_BY_NAME, 0, 10, 1},
    {"DEFAULT ACL", LANE_SERIAL, OWNER_NONE, 0, 10, 1},
    {"EVENT TRIGGER", LANE_SERIAL, OWNER_BY_NAME, 0, 10, 1},
    {"EXTENSION", LANE_SERIAL, OWNER_NONE, 0, 10, 1},
    {"FOREIGN DATA WRAPPER", LANE_SERIAL, OWNER_BY_NAME, 0, 10, 1},
    {"OPERATOR", LANE_SERIAL, OWNER_FROM_DROP, 0, 15, 2},
    {"OPERATOR CLASS", LANE_SERIAL, OWNER_FROM_DROP, 0, 30, 2},
    {"OPERATOR FAMILY", LANE_SERIAL, OWNER_FROM_DROP, 0, 30, 2},
    {"PROCEDURAL LANGUAGE", LANE_SERIAL, OWNER_BY_NAME, 0, 10, 1},
    {"PUBLICATION", LANE_SERIAL, OWNER_BY_NAME, 0, 10, 1},
    {"PUBLICATION TABLE", LANE_SERIAL, OWNER_NONE, 0, 15, 2},
    {"PUBLICATION TABLES IN SCHEMA", LANE_SERIAL, OWNER_NONE, 0, 15, 2},
    {"SERVER", LANE_SERIAL, OWNER_BY_NAME, 0, 10, 1},
    {"SHELL TYPE", LANE_SERIAL, OWNER_NONE, 0, 10, 1},
    {"SUBSCRIPTION", LANE_SERIAL, OWNER_BY_NAME, 0, 20, 3},
    {"SUBSCRIPTION TABLE", LANE_SERIAL, OWNER_NONE, 0, 10, 2},
    {"TEXT SEARCH CONFIGURATION", LANE_SERIAL, OWNER_BY_NAME, 0, 50, 2},
    {"TEXT SEARCH DICTIONARY", LANE_SERIAL, OWNER_BY_NAME, 0, 10, 1},
    {"TEXT SEARCH PARSER", LANE_SERIAL, OWNER_NONE, 0, 10, 1},
    {"TEXT SEARCH TEMPLATE", LANE_SERIAL, OWNER_NONE, 0, 10, 1},
    {"TRANSFORM", LANE_SERIAL, OWNER_NONE, 0, 10, 1},
    {"USER MAPPING", LANE_SERIAL, OWNER_NONE, 0, 10, 1},
};

static const Kind unknown_kind = {NULL, LANE_ALONE, OWNER_FROM_DROP, 0, 50, 5};

const Kind *kind_of(const ArchiveEntry *entry)
{
    for (size_t i = 0; i < lengthof(kinds); i++)
        if (kinds[i].desc[0] == entry->desc[0] && text_is(kinds[i].desc, entry->desc))
            return &kinds[i];
    return &unknown_kind;
}

bool kind_is_statistics(const ArchiveEntry *entry)
{
    return text_is(entry->desc, "STATISTICS DATA") ||
           text_is(entry->desc, "EXTENDED STATISTICS DATA");
}

bool kind_is_catalog_data(const ArchiveEntry *entry)
{
    return text_is(entry->desc, "TABLE DATA") && text_is(entry->schema, "pg_catalog") &&
           !text_is_empty(entry->copy) &&
           (text_is(entry->tag, "pg_shdepend") || text_is(entry->tag, "pg_largeobject_metadata"));
}

Pass kind_pass(const ArchiveEntry *entry)
{
    const char *desc = entry->desc;

    if (text_is(desc, "ACL") || text_is(desc, "ACL LANGUAGE") || text_is(desc, "DEFAULT ACL"))
        return PASS_PRIVILEGES;
    if (text_is(desc, "EVENT TRIGGER") || text_is(desc, "MATERIALIZED VIEW DATA"))
        return PASS_LAST;
    if (text_starts_with(entry->tag, "EVENT TRIGGER ") &&
        (text_is(desc, "COMMENT") || text_is(desc, "SECURITY LABEL")))
        return PASS_LAST;
    if (text_is(desc, "STATISTICS DATA") && entry->section == SECTION_POST_DATA)
        return PASS_LAST;
    return PASS_MAIN;
}
