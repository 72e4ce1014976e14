#include "kit/takeover.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/map.h"
#include "cluster/datadir.h"

typedef enum Found {
    FOUND_NOTHING,
    FOUND_MAIN_FORK,
    FOUND_UNLOGGED,
} Found;

typedef struct Takeover {
    Map relations; /* by key, to a Found */
    bool link_files;
    unsigned mode;
    Buf key;
} Takeover;

static uint32_t *relation_of(Takeover *takeover, KitDatabase database, const char *name)
{
    return kit_relation_key(database, name, &takeover->key) &&
                   map_get(&takeover->relations, buf_span(&takeover->key)) != MAP_NONE
               ? map_slot(&takeover->relations, buf_span(&takeover->key))
               : NULL;
}

static bool take_file(const Takeover *takeover, const char *old, const char *new, const char *name,
                      Error *error)
{
    char *from = mem_format("%s/%s", old, name);
    char *to = mem_format("%s/%s", new, name);
    bool ok = takeover->link_files ? link(from, to) == 0
                                   : file_copy(from, to, error) && chmod(to, takeover->mode) == 0;

    if (!ok && !error_is_set(error)) {
        bool crosses = errno == EXDEV;

        error_file(error, "create file", to);
        if (crosses)
            error_hint(error, "Put -D on the standby's own file system, or use --copy.");
    }
    free(from);
    free(to);
    return ok;
}

/*
 * A standby may lack a free space map, and its files may be shorter than the primary's, so it takes
 * just what it has.  Of an unlogged relation there is only the init fork, which is the kit's.
 */
static bool take_database(Takeover *takeover, KitDatabase database, const char *old,
                          const char *new, Error *error)
{
    Args unpacked = {0};
    Args names = {0};
    bool ok =
        (file_list(new, &unpacked) || error_file(error, "read directory", new)) &&
        (file_list(old, &names) || errno == ENOENT || error_file(error, "read directory", old));

    vec_each (name, &unpacked) {
        uint32_t *found = relation_of(takeover, database, *name);

        if (found != NULL)
            *found = FOUND_UNLOGGED;
    }
    vec_each (name, &names) {
        uint32_t *found = relation_of(takeover, database, *name);

        if (!ok || found == NULL || *found == FOUND_UNLOGGED)
            continue;
        if (strpbrk(*name, "._") == NULL)
            *found = FOUND_MAIN_FORK;
        ok = take_file(takeover, old, new, *name, error);
    }
    args_free(&unpacked);
    args_free(&names);
    return ok;
}

static bool is_complete(const Takeover *takeover, Span relations, Error *error)
{
    Span line;

    while (span_split(&relations, '\n', &line) && line.length > 0) {
        if (map_get(&takeover->relations, line) == FOUND_NOTHING) {
            error_set(error, "the standby lacks a data file that the primary had");
            error_detail(error, "Its tablespace, database and number are %.*s.", SPAN_ARGS(line));
            return error_hint(error,
                              "Rebuild this standby from the new primary, with pg_basebackup.");
        }
    }
    return true;
}

bool takeover_run(const KitReader *kit, const char *old_datadir, const char *datadir,
                  bool link_files, Error *error)
{
    Takeover takeover = {.link_files = link_files, .mode = file_mode(datadir) & 0640};
    Span relations = buf_span(&kit->manifest.relations);
    Arena arena = {0};
    bool ok = true;
    Span line;

    for (Span rest = relations; span_split(&rest, '\n', &line);)
        *map_slot(&takeover.relations, line) = FOUND_NOTHING;
    vec_each (each, &kit->databases)
        ok = ok && take_database(
                       &takeover, *each,
                       datadir_of_database(&arena, old_datadir, each->tablespace, each->oid),
                       datadir_of_database(&arena, datadir, each->tablespace, each->oid), error);
    ok = ok && is_complete(&takeover, relations, error);
    map_free(&takeover.relations);
    buf_free(&takeover.key);
    arena_free(&arena);
    return ok;
}
