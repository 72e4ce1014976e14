#include "restore/stock.h"

#include <glob.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/file.h"
#include "base/log.h"
#include "cluster/bindir.h"

static void list_directories(Arena *arena, Args *directories)
{
    static const char *const packaged[] = {"/usr/lib/postgresql/*/bin", "/usr/pgsql-*/bin"};
    const char *named = getenv("PGBINNEW");

    if (!text_is_empty(named))
        args_add(directories, named);
    bindir_list_path(arena, directories);
    for (size_t i = 0; i < lengthof(packaged); i++) {
        glob_t found = {0};

        if (glob(packaged[i], 0, NULL, &found) == 0)
            args_add_all(directories, found.gl_pathv);
        globfree(&found);
    }
}

const char *stock_find_pg_restore(Arena *arena, Major dump_major, Feature feature, Error *error)
{
    Args directories = {0};
    const char *best = NULL;
    Major newest = 0;

    list_directories(arena, &directories);
    vec_each (directory, &directories) {
        const char *program = path_join(arena, bindir_unwrap(arena, *directory), "pg_restore");

        if (access(program, X_OK) != 0)
            continue;

        Major major = major_parse(bindir_program_version(arena, program));
        if (best == NULL || major > newest) {
            best = program;
            newest = major;
        }
        if (major >= dump_major && major_has(major, feature))
            break;
    }
    args_free(&directories);
    if (best == NULL) {
        error_set(error, "could not find pg_restore");
        error_hint(error, "Set PGBINNEW to its directory, or add that to PATH.");
    } else if (newest < dump_major || !major_has(newest, feature)) {
        log_line(
            "warning: \"%s\" may be too old for this archive or these options, and no newer one"
            " is in PGBINNEW or PATH",
            best);
    }
    return best;
}
