#include "config/config_store.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#include "base/copy_text.h"
#include "base/file.h"
#include "base/lines.h"
#include "base/path.h"

#define LIST_FILE "pg_hoist.copied"
#define FIRST_LINE "pg_hoist copied\t1"
#define ORIGINAL ".original"
#define MERGE ".merge"

typedef struct Store {
    const char *directory;
    unsigned mode;     /* the most that a file in it may have */
    bool is_datadir;   /* it takes the files that are marked "in_datadir" */
    bool is_configdir; /* it takes the others */
    Report *report;
    Args earlier; /* the targets of the last copy */
    Map sums;     /* theirs */
    Buf list;
    Error conflict; /* of all the files that have changed on both sides */
    Arena arena;
} Store;

/* The sum has 31 bits, so that it never equals MAP_NONE. */
static uint32_t sum_of(Span text)
{
    return (uint32_t)crc32_z(0, (const Bytef *)text.start, text.length) >> 1;
}

static bool read_list(Store *store, Error *error)
{
    Buf text = {0};
    bool present = file_read_in(store->directory, LIST_FILE, &text);
    Span rest = buf_span(&text);
    uint64_t sum;
    bool ok =
        !present || lines_begin(&rest, FIRST_LINE) ||
        error_set(error, "file \"%s/" LIST_FILE "\" is damaged, or was written by a later pg_hoist",
                  store->directory);

    for (Span key, value; ok && lines_next(&rest, &key, &value);) {
        if (span_to_uint(key, INT32_MAX, &sum)) {
            const char *target = copy_text_value(&store->arena, value);

            args_add(&store->earlier, target);
            *map_slot(&store->sums, span_of(target)) = (uint32_t)sum;
        }
    }
    buf_free(&text);
    return ok;
}

static void free_store(Store *store)
{
    args_free(&store->earlier);
    map_free(&store->sums);
    buf_free(&store->list);
    error_clear(&store->conflict);
    arena_free(&store->arena);
}

static void list(Store *store, const char *target, uint32_t sum)
{
    lines_add(&store->list, arena_format(&store->arena, "%u", sum), target);
}

static bool has_sum(const char *path, uint32_t sum)
{
    Buf text = {0};
    bool same = file_read(path, &text) && sum_of(buf_span(&text)) == sum;

    buf_free(&text);
    return same;
}

static bool set_aside(Store *store, const char *path, Error *error)
{
    const char *aside = arena_format(&store->arena, "%s" ORIGINAL, path);

    for (int number = 2; file_exists(aside); number++)
        aside = arena_format(&store->arena, "%s.%d" ORIGINAL, path, number);
    return rename(path, aside) == 0 || error_file(error, "rename file", path);
}

static void join_lines(const ConfigFile *file, Buf *text)
{
    vec_each (line, &file->lines) {
        buf_add_text(text, line == file->lines.items ? "" : "\n");
        buf_add_span(text, *line);
    }
}

/* Debian's client programs read the port from a configuration directory, as any user. */
static unsigned mode_of(const Store *store, const ConfigFile *file)
{
    return (store->is_datadir ? file->mode : file->mode | file_mode(file->source)) & store->mode;
}

static void refuse(Store *store)
{
    if (error_is_set(&store->conflict))
        return;
    error_set(&store->conflict, "both the old cluster's configuration and its copy have changed "
                                "since the copy was made");
    error_hint(&store->conflict, "Do what the detail says, and run this command again.");
}

/*
 * An edited copy stays.  It counts as having the changes of its source once the operator has
 * removed the file that showed them.
 */
static bool keep_edited(Store *store, const ConfigFile *file, const char *path, Span text,
                        Error *error)
{
    const char *target = arena_format(&store->arena, "%s" MERGE, file->target);
    const char *fresh = arena_format(&store->arena, "%s" MERGE, path);
    uint32_t earlier = map_get(&store->sums, span_of(file->target));
    uint32_t sum = sum_of(text);
    Error warning = {0};

    if (sum != earlier && (map_get(&store->sums, span_of(target)) != sum || file_exists(fresh))) {
        refuse(store);
        error_detail(&store->conflict,
                     "\"%s\" has been edited, and lacks the latest changes of \"%s\". A fresh copy "
                     "is in \"%s\": take the changes from that, and then remove it.",
                     path, file->source, fresh);
        list(store, file->target, earlier);
        list(store, target, sum);
        *map_slot(&store->sums, span_of(target)) = MAP_NONE;
        return file_replace(fresh, text, mode_of(store, file), error);
    }
    error_set(&warning, "\"%s\" has been edited since it was copied, and is left as it is", path);
    report_warn(store->report, NULL, &warning);
    error_clear(&warning);
    list(store, file->target, sum);
    return true;
}

static bool write_text(Store *store, const ConfigFile *file, const char *path, Error *error)
{
    uint32_t earlier = map_get(&store->sums, span_of(file->target));
    Buf text = {0};
    bool ok;

    join_lines(file, &text);

    uint32_t sum = sum_of(buf_span(&text));
    bool foreign = file_exists(path) && !has_sum(path, earlier) && !has_sum(path, sum);
    if (foreign && earlier != MAP_NONE) {
        ok = keep_edited(store, file, path, buf_span(&text), error);
    } else {
        bool is_placeholder = !store->is_datadir && file_size(path) == 0;

        ok = (!foreign || is_placeholder || set_aside(store, path, error)) &&
             file_replace(path, buf_span(&text), mode_of(store, file), error);
        list(store, file->target, sum);
    }
    buf_free(&text);
    return ok;
}

static bool write_one(Store *store, const ConfigFile *file, Error *error)
{
    const char *path = path_join(&store->arena, store->directory, file->target);
    bool is_directory = file->kind == CONFIG_DIRECTORY;

    if (!file_make_directories(is_directory ? path : path_directory(&store->arena, path),
                               store->mode, error))
        return false;
    if (!is_directory && file->kind != CONFIG_LINK)
        return write_text(store, file, path, error);
    list(store, file->target, 0);
    return is_directory || symlink(file->real_source, path) == 0 || errno == EEXIST ||
           error_file(error, "create symbolic link", path);
}

/* A file that has left an included directory must not go on counting in the new cluster. */
static void remove_outdated(Store *store, const ConfigTree *tree)
{
    vec_each (target, &store->earlier) {
        const char *path = path_join(&store->arena, store->directory, *target);
        uint32_t sum = map_get(&store->sums, span_of(*target));

        if (map_get(&tree->targets, span_of(*target)) != MAP_NONE)
            continue;
        if (has_sum(path, sum)) {
            unlink(path);
        } else if (text_is(strrchr(*target, '.'), ".conf") && sum != 0 && file_exists(path)) {
            refuse(store);
            error_detail(&store->conflict,
                         "\"%s\" has been edited, and the old cluster no longer reads its source. "
                         "Remove it, or give it another name if it is to stay.",
                         path);
            list(store, *target, sum);
        }
    }
}

static bool read_mode(Store *store, Error *error)
{
    struct stat status;

    if (stat(store->directory, &status) != 0)
        return error_file(error, "read directory", store->directory);
    store->mode = status.st_mode & (store->is_datadir ? 0750 : 0755);
    return true;
}

static bool write_all(Store store, const ConfigTree *tree, Error *error)
{
    bool ok = read_mode(&store, error) && read_list(&store, error);

    buf_add_text(&store.list, FIRST_LINE "\n");
    vec_each (file, &tree->files)
        if ((*file)->in_datadir ? store.is_datadir : store.is_configdir)
            ok = ok && write_one(&store, *file, error);
    if (ok)
        remove_outdated(&store, tree);
    ok = ok && file_replace_in(store.directory, LIST_FILE, buf_span(&store.list), store.mode & 0640,
                               error);
    if (ok && error_is_set(&store.conflict)) {
        error_copy(error, &store.conflict);
        ok = false;
    }
    free_store(&store);
    return ok;
}

bool config_store_apart(const ConfigTree *tree, const char *directory, const char *datadir,
                        Report *report, Error *error)
{
    return write_all((Store){.directory = datadir, .is_datadir = true, .report = report}, tree,
                     error) &&
           write_all((Store){.directory = directory, .is_configdir = true, .report = report}, tree,
                     error);
}

bool config_store(const ConfigTree *tree, const char *datadir, Report *report, Error *error)
{
    return write_all(
        (Store){.directory = datadir, .is_datadir = true, .is_configdir = true, .report = report},
        tree, error);
}

bool config_store_supplement(const ConfigTree *tree, const char *datadir, Error *error)
{
    Store store = {.directory = datadir, .is_datadir = true};
    const ConfigFile *first = tree->files.items[0];
    Buf text = {0};
    bool ok = read_mode(&store, error);

    vec_each (file, &tree->files)
        if (*file != first && !file_exists_in(datadir, (*file)->target))
            ok = ok && write_one(&store, *file, error);
    join_lines(first, &text);
    ok = ok &&
         file_replace_in(datadir, first->target, buf_span(&text), mode_of(&store, first), error);
    buf_free(&text);
    free_store(&store);
    return ok;
}

bool config_store_is_present(const char *datadir)
{
    return file_exists_in(datadir, LIST_FILE);
}

void config_store_forget(const char *directory)
{
    Arena arena = {0};

    unlink(path_join(&arena, directory, LIST_FILE));
    arena_free(&arena);
}

bool config_store_is_unedited(const char *datadir)
{
    Store store = {.directory = datadir};
    Error unreadable = {0};
    bool unedited = read_list(&store, &unreadable) && store.earlier.count > 0;

    vec_each (target, &store.earlier) {
        uint32_t sum = map_get(&store.sums, span_of(*target));

        unedited &= sum == 0 || has_sum(path_join(&store.arena, datadir, *target), sum);
    }
    error_clear(&unreadable);
    free_store(&store);
    return unedited;
}

bool config_store_has_made(const char *datadir, const char *name)
{
    Store store = {.directory = datadir};
    Error unreadable = {0};
    bool made = text_is(name, LIST_FILE) || text_is(strrchr(name, '.'), ORIGINAL);

    if (!made && read_list(&store, &unreadable))
        vec_each (target, &store.earlier)
            made |= path_below(*target, name) != NULL;
    error_clear(&unreadable);
    free_store(&store);
    return made;
}

bool config_store_revert(const char *datadir, Error *error)
{
    static const char *const names[] = {"postgresql.conf", "postgresql.auto.conf"};
    Arena arena = {0};
    bool ok = true;

    for (size_t i = 0; ok && i < lengthof(names); i++) {
        const char *path = path_join(&arena, datadir, names[i]);

        ok = rename(arena_format(&arena, "%s" ORIGINAL, path), path) == 0 || errno == ENOENT ||
             error_file(error, "rename file", path);
    }
    arena_free(&arena);
    return ok;
}
