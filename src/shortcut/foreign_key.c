#include "shortcut/foreign_key.h"

#include <stdlib.h>

bool foreign_key_match(Relations *relations, const ArchiveEntry *entry, const Script *script,
                       ForeignKey *key)
{
    Span captures[5];

    if (!text_is(entry->desc, "FK CONSTRAINT") || script->statements.count != 1)
        return false;

    Cursor cursor = script->statements.items[0].tokens;
    if (!sql_take(&cursor, "ALTER TABLE", NULL))
        return false;
    key->partitioned = !sql_take(&cursor, "ONLY", NULL);
    if (!sql_take(&cursor, "%q ADD CONSTRAINT %i FOREIGN KEY %p REFERENCES %q %p", captures))
        return false;
    key->table = relations_named(relations, captures[0]);
    key->name = captures[1];
    key->columns = captures[2];
    key->referenced = relations_named(relations, captures[3]);
    key->validated = !sql_seek(&cursor, "NOT", NULL);
    return key->table != NULL && key->referenced != NULL;
}

bool *foreign_key_find_mergeable(Relations *relations)
{
    bool *has_key = mem_alloc(relations->all.count, sizeof(bool));
    bool *mergeable = mem_alloc(relations->all.count, sizeof(bool));
    Script script = {0};
    Span name;

    vec_each (entry, &relations->archive->entries) {
        if (!text_is(entry->desc, "FK CONSTRAINT"))
            continue;
        script_parse(&script, entry->defn, relations->archive->standard_strings);
        vec_each (statement, &script.statements) {
            const Relation *table = sql_seek(&statement->tokens, "%q ADD CONSTRAINT", &name)
                                        ? relations_named(relations, name)
                                        : NULL;
            if (table != NULL)
                has_key[relations_index(relations, table)] = true;
        }
    }
    vec_each (table, &relations->all) {
        size_t index = relations_index(relations, table);

        for (const Relation *above = table->parent; has_key[index] && above; above = above->parent)
            if (has_key[relations_index(relations, above)])
                mergeable[index] = mergeable[relations_index(relations, above)] = true;
    }
    script_free(&script);
    free(has_key);
    return mergeable;
}
