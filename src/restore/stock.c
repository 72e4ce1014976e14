#include "restore/stock.h"

#include <glob.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/log.h"
#include "base/path.h"
#include "cluster/bindir.h"
#include "cluster/wrapdir.h"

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

bool stock_find_pg_restore(Stock *stock, Arena *arena, StockNeeds needs, Error *error)
{
    Args directories = {0};
    Major chosen = 0;

    *stock = (Stock){0};
    list_directories(arena, &directories);
    vec_each (directory, &directories) {
        const char *program = path_join(arena, wrapdir_unwrap(arena, *directory), "pg_restore");

        if (access(program, X_OK) != 0)
            continue;

        const char *version = bindir_program_version(arena, program);
        Major major = major_parse(version);
        bool can_list = major_lists_dependents(version);
        bool fits = major >= needs.dump_major && (can_list || !needs.listing);

        if (!major_has(major, needs.feature))
            continue;
        if (fits || stock->program == NULL || major > chosen) {
            *stock = (Stock){program, can_list};
            chosen = major;
        }
        if (fits)
            break;
    }
    args_free(&directories);
    if (stock->program == NULL) {
        error_set(error, "could not find a pg_restore that has these options");
        error_hint(error, "Set PGBINNEW to its directory, or add that to PATH.");
    } else if (chosen < needs.dump_major) {
        log_line("warning: \"%s\" may be too old for this archive, and no newer one is in PGBINNEW"
                 " or PATH",
                 stock->program);
    }
    return stock->program != NULL;
}
