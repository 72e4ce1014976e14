#include "stage/obstacle.h"

#include <stdlib.h>
#include <string.h>

#include "plan/opaque.h"
#include "plan/plan.h"

/*
 * Importing statistics runs the checks of a column's domain, and folds the expressions of an index
 * or of extended statistics.  In a reused database that comes after the late constraints, and no
 * table has a file yet.
 */
static bool statistics_run_code(const Archive *archive, Major major)
{
    Relations relations;
    bool found = false;

    if (archive_first(archive, "DOMAIN") == NULL && archive_first(archive, "FUNCTION") == NULL)
        return false;
    relations_build(&relations, archive);

    bool *opaque = opaque_find(&relations);
    vec_each (entry, &archive->entries) {
        if (text_is(entry->desc, "DOMAIN") || (kind_of(entry)->flags & KIND_MAKES_INDEX) ||
            (text_is(entry->desc, "STATISTICS") && major_has(major, FEATURE_EXTENDED_TRANSFER)))
            found |= opaque[archive_position(archive, entry)];
        found |=
            entry->section == SECTION_POST_DATA && text_starts_with(entry->defn, "ALTER DOMAIN");
    }
    free(opaque);
    relations_free(&relations);
    return found;
}

/* These look at raw text, which is sound here: a false match only costs the ordinary path. */
const char *obstacle_find(const Archive *archive, Major major)
{
    vec_each (entry, &archive->entries) {
        if (text_is(entry->desc, "SUBSCRIPTION"))
            return "it has a subscription, which lives in shared catalogs";
        if (text_is(entry->desc, "EVENT TRIGGER") && !major_has(major, FEATURE_LOGIN_TRIGGERS))
            return "it has an event trigger, which the refresh would fire";
        if (text_is(entry->desc, "EVENT TRIGGER") && strstr(entry->defn, "login") != NULL)
            return "it may have a login trigger, which is recorded in a shared catalog";
        if (text_is(entry->desc, "DEFAULT ACL") && strstr(entry->tag, "LARGE OBJECTS") != NULL)
            return "its default privileges would apply to the refreshed large objects";
        if (kind_of(entry)->desc == NULL)
            return "it has an object of a kind that pg_hoist does not know";
        if (text_is(entry->desc, "SEQUENCE") && text_is(entry->schema, "binary_upgrade"))
            return "it has a sequence in schema \"binary_upgrade\", whose staged value --swap would keep";
    }
    if (major_has(major, FEATURE_STATISTICS_TRANSFER) && statistics_run_code(archive, major))
        return "importing its statistics would run a domain's late checks, or code that reads a table";
    return plan_refusal(archive);
}
