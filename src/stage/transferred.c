#include "stage/transferred.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/lines.h"
#include "base/page.h"
#include "base/path.h"
#include "base/sql.h"

static const char transferred_files[] = SQL_TRANSFERRED_FILES(
    "2613, 2995") " SELECT main, coalesce(nullif(reltablespace, 0), dattablespace), pg_relation_filepath(c.oid)"
                  " FROM files JOIN pg_class c USING (oid) JOIN pg_database ON datname = current_database()";

/*
 * The files of pg_largeobject_metadata are never omitted, although 19 may transfer them too,
 * because a comment on a large object reads them.
 */
#define OBJECT_METADATA "2995"

enum {
    COLUMN_TABLE,
    COLUMN_TABLESPACE,
    COLUMN_PATH
};

bool transferred_list(const Endpoint *endpoint, const char *database, Rows *files, Error *error)
{
    return query_run(endpoint, database,
                     (const char *[]){"SET enable_nestloop = off", transferred_files, NULL}, files,
                     error);
}

void transferred_classify(Major old_major, Major new_major, Buf *out)
{
    buf_format(
        out,
        "COPY (" SQL_TRANSFERRED_FILES(
            "%s") " SELECT main IS NOT NULL, coalesce(nullif(reltablespace, 0), dattablespace),"
                  " d.oid, CASE relfilenode WHEN 0 THEN pg_relation_filenode(c.oid) ELSE relfilenode END"
                  " FROM pg_class c LEFT JOIN files USING (oid) JOIN pg_database d ON datname = current_database()"
                  " WHERE relkind IN ('r', 'm', 't', 'i', 'S') AND NOT relisshared) TO STDOUT;\n",
        major_transfers_object_metadata(old_major, new_major) ? "2613, 2995" : "2613");
}

static const char *transferred_path(const Rows *files, size_t row)
{
    return rows_text(files, row, COLUMN_PATH);
}

/* The first row whose file has the same tablespace and contents, but for LSNs and checksums. */
static bool find_equal(const char *path, const Rows *files, uint32_t *row, size_t page_size,
                       Map *by_contents, Error *error)
{
    Buf key = {0};
    bool ok = file_read(path, &key) || error_file(error, "read file", path);

    for (size_t offset = 0; offset + page_size <= key.length; offset += page_size)
        memset(key.data + offset, 0, offsetof(PageHeader, flags));
    buf_add_text(&key, rows_text(files, *row, COLUMN_TABLESPACE));

    uint32_t *first = map_slot(by_contents, buf_span(&key));
    if (*first == MAP_NONE)
        *first = *row;
    *row = *first;
    buf_free(&key);
    return ok;
}

static bool remove_fork(const char *main_fork, const char *suffix, Error *error)
{
    char *path = mem_format("%s%s", main_fork, suffix);
    bool ok = unlink(path) == 0 || errno == ENOENT || error_file(error, "remove file", path);

    free(path);
    return ok;
}

static bool set_aside(const char *path, const char *aside, uint32_t row, Error *error)
{
    char *target = mem_format("%s/%" PRIu32, aside, row);
    bool ok = link(path, target) == 0 || error_file(error, "create link", target);

    free(target);
    return ok;
}

bool transferred_set_aside(const char *datadir, const Rows *files, size_t page_size,
                           const char *aside, Buf *omitted, Error *error)
{
    Map by_contents = {0};
    bool ok = mkdir(aside, 0700) == 0 || error_file(error, "create directory", aside);

    for (uint32_t row = 0; ok && row < files->count; row++) {
        char *path = mem_format("%s/%s", datadir, transferred_path(files, row));
        uint32_t equal = row;

        ok = text_is(rows_text(files, row, COLUMN_TABLE), OBJECT_METADATA) ||
             find_equal(path, files, &equal, page_size, &by_contents, error);
        if (equal != row)
            buf_format(omitted, "%s\t%s\t%s\t%s\n", rows_text(files, row, COLUMN_TABLE),
                       rows_text(files, row, COLUMN_TABLESPACE), path_name(path),
                       path_name(transferred_path(files, equal)));
        else
            ok = ok && set_aside(path, aside, row, error);
        free(path);
    }
    map_free(&by_contents);
    return ok;
}

/* pg_upgrade would leave a staged free space or visibility map where the old relation has none. */
bool transferred_undo(const char *datadir, const Rows *files, const char *aside, Error *error)
{
    Args kept = {0};
    bool ok = file_list(aside, &kept) || error_file(error, "read directory", aside);

    for (size_t row = 0; ok && row < files->count; row++) {
        char *path = mem_format("%s/%s", datadir, transferred_path(files, row));

        ok = remove_fork(path, "_fsm", error) && remove_fork(path, "_vm", error) &&
             remove_fork(path, "", error);
        free(path);
    }
    for (size_t i = 0; ok && i < kept.count; i++) {
        char *from = mem_format("%s/%s", aside, kept.items[i]);
        char *to =
            mem_format("%s/%s", datadir, transferred_path(files, strtoul(kept.items[i], NULL, 10)));

        ok = rename(from, to) == 0 || error_file(error, "rename file", from);
        free(from);
        free(to);
    }
    args_free(&kept);
    return ok && (rmdir(aside) == 0 || error_file(error, "remove directory", aside));
}

bool transferred_bring_back(const char *directory, const char *tablespace, Span omitted,
                            const Map *tables, Error *error)
{
    bool ok = true;
    Span line;

    while (ok && span_split(&omitted, '\n', &line)) {
        Span place;
        Span name;
        uint32_t oid;

        if (!lines_take_number(&line, &oid) || !span_split(&line, '\t', &place) ||
            !span_split(&line, '\t', &name) || !span_is(place, tablespace) ||
            (tables != NULL && map_get(tables, map_key(&oid)) == MAP_NONE))
            continue;

        char *from = mem_format("%s/%.*s", directory, SPAN_ARGS(line));
        char *to = mem_format("%s/%.*s", directory, SPAN_ARGS(name));
        ok = file_copy(from, to, error);
        free(from);
        free(to);
    }
    return ok;
}
