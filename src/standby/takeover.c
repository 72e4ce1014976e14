#include "standby/takeover.h"

#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/path.h"
#include "cluster/datadir.h"

typedef enum Found {
    FOUND_NOTHING,
    FOUND_MAIN_FORK,
    FOUND_UNLOGGED,
} Found;

typedef struct Pass {
    Map relations; /* by key, to a Found */
    KitDatabase database;
    Buf key;
} Pass;

static uint32_t *relation_of(Pass *pass, const char *name)
{
    return kit_relation_key(pass->database, name, &pass->key) &&
                   map_get(&pass->relations, buf_span(&pass->key)) != MAP_NONE
               ? map_slot(&pass->relations, buf_span(&pass->key))
               : NULL;
}

static bool is_init_fork(const char *name)
{
    return strstr(name, "_init") != NULL;
}

/*
 * A standby may lack a free space map, and its files may be shorter than the primary's, so it takes
 * just what it has.  Of an unlogged relation there is only the init fork, which is the kit's.
 */
static bool wants(void *pass, const char *name)
{
    uint32_t *found = relation_of(pass, name);

    if (found == NULL || *found == FOUND_UNLOGGED || is_init_fork(name))
        return false;
    if (strpbrk(name, "._") == NULL)
        *found = FOUND_MAIN_FORK;
    return true;
}

static bool take_database(Takeover *takeover, Pass *pass, Mirror *mirror, Error *error)
{
    const KitReader *kit = takeover->kit;
    const char *old = datadir_of_database(&takeover->arena, takeover->old_datadir,
                                          pass->database.tablespace, pass->database.oid);
    Args names = {0};

    /* A later part has removed the directory. */
    if (!file_exists(mirror->directory)) {
        vec_each (file, &mirror->files)
            mirror_disown(mirror, file->name);
        return true;
    }
    vec_each (path, &kit->replaced)
        if (path_below(*path, mirror->directory) != NULL)
            mirror_disown(mirror, path_name(*path));

    bool ok = file_list(mirror->directory, &names) ||
              error_file(error, "read directory", mirror->directory);
    vec_each (name, &names) {
        uint32_t *found = is_init_fork(*name) ? relation_of(pass, *name) : NULL;

        if (found != NULL)
            *found = FOUND_UNLOGGED;
    }
    args_free(&names);
    return ok && mirror_update(mirror, old,
                               (MirrorUpdate){.wants = wants,
                                              .context = pass,
                                              .ahead = kit->manifest.old_checkpoint == NULL},
                               error);
}

static bool is_complete(const Pass *pass, Span relations, Error *error)
{
    Span line;

    while (span_split(&relations, '\n', &line) && line.length > 0) {
        if (map_get(&pass->relations, line) == FOUND_NOTHING) {
            error_set(error, "the standby lacks a data file that the primary had");
            error_detail(error, "Its tablespace, database and number are %.*s.", SPAN_ARGS(line));
            return error_hint(error,
                              "Rebuild this standby from the new primary, with pg_basebackup.");
        }
    }
    return true;
}

bool takeover_update(Takeover *takeover, Error *error)
{
    const KitReader *kit = takeover->kit;
    Span relations = buf_span(&kit->manifest.relations);
    Pass pass = {0};
    bool ok = true;
    Span line;

    for (Span rest = relations; span_split(&rest, '\n', &line);)
        *map_slot(&pass.relations, line) = FOUND_NOTHING;
    for (size_t i = 0; ok && i < kit->databases.count; i++) {
        pass.database = kit->databases.items[i];
        if (i == takeover->mirrors.count)
            vec_push(&takeover->mirrors, ((Mirror){.directory = datadir_of_database(
                                                       &takeover->arena, takeover->datadir,
                                                       pass.database.tablespace, pass.database.oid),
                                                   .transfer = takeover->transfer,
                                                   .mode = file_mode(takeover->datadir) & 0640}));
        ok = take_database(takeover, &pass, &takeover->mirrors.items[i], error);
    }
    ok = ok && (kit->manifest.old_checkpoint == NULL || is_complete(&pass, relations, error));
    map_free(&pass.relations);
    buf_free(&pass.key);
    return ok;
}

void takeover_free(Takeover *takeover)
{
    vec_each (mirror, &takeover->mirrors)
        mirror_free(mirror);
    free(takeover->mirrors.items);
    arena_free(&takeover->arena);
}
