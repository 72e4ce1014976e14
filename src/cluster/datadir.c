#include "cluster/datadir.h"

#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/path.h"
#include "io/capture.h"
#include "io/process.h"
#include "io/server_log.h"

/* "status" holds the lock for a moment, to see whether it is free. */
#define MOMENT_SECONDS 0.05

/* pg_upgrade explains a directory that cannot be opened; some file systems have no locks. */
bool datadir_lock(const char *datadir, double seconds, int *fd, Error *error)
{
    double limit = clock_now() + seconds + MOMENT_SECONDS;

    *fd = open(datadir, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    for (bool last = false; !last; clock_sleep(MOMENT_SECONDS / 5)) {
        last = clock_now() > limit;
        if (*fd < 0 || flock(*fd, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK)
            return true;
    }
    error_set(error, "another pg_hoist is working on data directory \"%s\"", datadir);
    return error_hint(error,
                      "Wait for it to end. If it was killed, its servers stop within seconds.");
}

bool datadir_is_locked(const char *datadir)
{
    int fd = open(datadir, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    bool locked = fd >= 0 && flock(fd, LOCK_SH | LOCK_NB) != 0 && errno == EWOULDBLOCK;

    if (fd >= 0)
        close(fd);
    return locked;
}

/* The options are shell text by pg_ctl's own contract, and are read here as it will read them. */
static bool ask_server(const char *bindir, const char *directory, const char *options,
                       const char *name, const char *redirection, Buf *output, Error *error)
{
    Arena arena = {0};
    char *arguments[] = {
        "/bin/sh",
        "-c",
        arena_format(&arena, "exec \"$0\" -C %s -D \"$1\" %s %s", name, options, redirection),
        path_join(&arena, bindir, "postgres"),
        arena_strdup(&arena, directory),
        NULL};
    bool ok = capture_program(arguments, NULL, output, error);

    arena_free(&arena);
    return ok;
}

char *datadir_setting(Arena *arena, const char *bindir, const char *directory, const char *options,
                      const char *name)
{
    Buf output = {0};
    Error error = {0};
    char *value = NULL;

    if (ask_server(bindir, directory, options, name, "2>/dev/null", &output, &error) &&
        output.length > 1)
        value = arena_strndup(arena, output.data, output.length - 1);
    error_clear(&error);
    buf_free(&output);
    return value;
}

bool datadir_check_settings(const char *bindir, const char *directory, const char *options,
                            Error *error)
{
    Buf output = {0};
    bool ok = ask_server(bindir, directory, options, "port", "", &output, error);

    if (!ok)
        server_log_explain(buf_span(&output), error);
    buf_free(&output);
    return ok;
}

bool datadir_is_servers_own(const char *name)
{
    static const char *const patterns[] = {
        "base",        "global",       "PG_VERSION",  "postmaster.*", "current_logfiles",
        "pg_clog",     "pg_commit_ts", "pg_dynshmem", "pg_logical",   "pg_multixact",
        "pg_notify",   "pg_replslot",  "pg_serial",   "pg_snapshots", "pg_stat",
        "pg_stat_tmp", "pg_subtrans",  "pg_tblspc",   "pg_twophase",  "pg_wal",
        "pg_xact",     "pg_xlog"};

    for (size_t i = 0; i < lengthof(patterns); i++)
        if (fnmatch(patterns[i], name, 0) == 0)
            return true;
    return false;
}

const char *datadir_recovery_file(const char *datadir)
{
    static const char *const files[] = {"recovery.signal", "standby.signal", "recovery.conf",
                                        "backup_label"};

    for (size_t i = 0; i < lengthof(files); i++)
        if (file_exists_in(datadir, files[i]))
            return files[i];
    return NULL;
}

char *datadir_of_wal(Arena *arena, const char *datadir)
{
    return path_join(arena, datadir,
                     major_has(datadir_major(datadir), FEATURE_XACT_DIRECTORY) ? "pg_wal"
                                                                               : "pg_xlog");
}

char *datadir_find(Arena *arena, const char *bindir, const char *directory)
{
    if (file_exists(path_join(arena, directory, "PG_VERSION")))
        return path_absolute(arena, directory);
    if (!file_exists(path_join(arena, directory, "postgresql.conf")))
        return NULL;
    return datadir_setting(arena, bindir, directory, "", "data_directory");
}

/* A tablespace has a directory for each version that uses it, named with a catalog version. */
static void list_versions(const char *link, Major major, Arena *arena, Args *out)
{
    const char *location = path_resolve(arena, link);
    const char *prefix = arena_format(arena, "PG_%s_", major_name(major).text);
    Args names = {0};

    if (location != NULL && file_list(location, &names))
        vec_each (name, &names)
            if (text_starts_with(*name, prefix) &&
                (*name)[strlen(prefix) + strspn(*name + strlen(prefix), "0123456789")] == '\0')
                args_add(out, path_join(arena, location, *name));
    args_free(&names);
}

/*
 * CREATE TABLESPACE makes the directory and the link together, so their times are close.  Some file
 * systems keep no time of birth, or report zero, and then nothing is proved.
 */
static bool was_made_with(const char *directory, const char *link)
{
    struct statx born = {0};
    struct stat linked;

    return lstat(link, &linked) == 0 && S_ISLNK(linked.st_mode) &&
           statx(AT_FDCWD, directory, 0, STATX_BTIME, &born) == 0 &&
           (born.stx_mask & STATX_BTIME) != 0 && born.stx_btime.tv_sec > 0 &&
           born.stx_btime.tv_sec <= linked.st_mtime + 1;
}

static void list_tablespaces(const char *datadir, Major major, bool only_own, Args *out)
{
    Arena arena = {0};
    Args links = {0};
    const char *parent = path_join(&arena, datadir, "pg_tblspc");

    (void)!file_list(parent, &links);
    vec_each (name, &links) {
        const char *link = path_join(&arena, parent, *name);
        Args found = {0};

        list_versions(link, major, &arena, &found);
        vec_each (directory, &found)
            if (!only_own || was_made_with(*directory, link))
                args_add(out, *directory);
        args_free(&found);
    }
    args_free(&links);
    arena_free(&arena);
}

void datadir_list_tablespaces(const char *datadir, Major major, Args *out)
{
    list_tablespaces(datadir, major, false, out);
}

void datadir_list_own_tablespaces(const char *datadir, Major major, Args *out)
{
    list_tablespaces(datadir, major, true, out);
}

char *datadir_of_database(Arena *arena, const char *datadir, uint32_t tablespace, uint32_t database)
{
    const char *link = arena_format(arena, "%s/pg_tblspc/%" PRIu32, datadir, tablespace);
    Args found = {0};

    if (tablespace == GLOBAL_TABLESPACE)
        return path_join(arena, datadir, "global");
    if (tablespace == DEFAULT_TABLESPACE)
        return arena_format(arena, "%s/base/%" PRIu32, datadir, database);
    list_versions(link, datadir_major(datadir), arena, &found);

    char *directory = arena_format(arena, "%s/%" PRIu32,
                                   found.count > 0 ? found.items[found.count - 1] : link, database);
    args_free(&found);
    return directory;
}

Major datadir_major(const char *datadir)
{
    Buf text = {0};
    Major version = file_read_in(datadir, "PG_VERSION", &text) ? major_parse(buf_text(&text)) : 0;

    buf_free(&text);
    return version;
}

const char *datadir_find_guest(Arena *arena, const char *old, const char *new)
{
    const char *guest = NULL;
    Args places = {0};

    datadir_list_tablespaces(new, datadir_major(new), &places);
    args_add_all(&places, (char *[]){path_join(arena, new, "pg_wal"), (char *)new, NULL});
    old = path_resolve(arena, old);
    vec_each (place, &places) {
        const char *resolved = path_resolve(arena, *place);

        if (old != NULL && resolved != NULL && path_below(resolved, old) != NULL)
            guest = resolved;
    }
    args_free(&places);
    return guest;
}
