#include "stage/transferred.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/sql.h"

/*
 * The conditions must be pg_upgrade's own: a file that neither side brings is missing for good.
 * pg_largeobject_metadata, which 19 may transfer too, stays: a comment on a large object reads it.
 */
static const char transferred_files[] =
    "WITH tables AS (SELECT c.oid, reltoastrelid FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace"
    " WHERE relkind IN ('r', 'm') AND (c.oid = 2613 OR c.oid >= " SQL_FIRST_USER_OID
    " AND nspname !~ '^pg_(toast_)?temp_'"
    " AND nspname NOT IN ('pg_catalog', 'information_schema', 'binary_upgrade', 'pg_toast'))),"
    " heaps AS (SELECT oid FROM tables UNION ALL SELECT reltoastrelid FROM tables WHERE reltoastrelid <> 0)"
    " SELECT pg_relation_filepath(oid) FROM heaps UNION ALL SELECT pg_relation_filepath(indexrelid)"
    " FROM pg_index WHERE indrelid IN (SELECT oid FROM heaps)";

bool transferred_list(const Endpoint *endpoint, const char *database, Args *files, Error *error)
{
    Rows rows = {0};
    bool ok = query_run(endpoint, database,
                        (const char *[]){"SET enable_nestloop = off", transferred_files, NULL},
                        &rows, error);

    args_add_all(files, rows.values.items);
    rows_free(&rows);
    return ok;
}

/* pg_upgrade would leave a staged free space or visibility map where the old relation has none. */
bool transferred_remove(const char *datadir, const Args *files, Error *error)
{
    static const char *const forks[] = {"", "_fsm", "_vm"};
    bool ok = true;

    vec_each (file, files) {
        for (size_t i = 0; ok && i < lengthof(forks); i++) {
            char *path = mem_format("%s/%s%s", datadir, *file, forks[i]);

            ok = unlink(path) == 0 || errno == ENOENT || error_file(error, "remove file", path);
            free(path);
        }
    }
    return ok;
}
