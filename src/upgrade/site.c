#include "upgrade/site.h"

#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "upgrade/postmaster.h"
#include "upgrade/server.h"

#define RESTORED_MARK "restored"
#define ACCEPTED_MARK "accepted"
#define OUTPUT_DIRECTORY "pg_upgrade_output.d"

/* A socket's path has room for 107 bytes, of which "/pg_hoist.XXXXXX/s/.s.PGSQL.65535" takes 33. */
#define LONGEST_TMPDIR 70

static bool lock_directory(const char *datadir, int *fd, Error *error)
{
    /* pg_upgrade explains a directory that cannot be opened; some file systems have no locks. */
    *fd = open(datadir, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (*fd < 0 || flock(*fd, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK)
        return true;
    error_set(error, "another pg_hoist is working on data directory \"%s\"", datadir);
    return error_hint(error,
                      "Wait for it to end. If it was killed, its servers stop within seconds.");
}

/* pg_upgrade puts the path into shell commands unquoted, and into a list of directories. */
static const char *temporary_root(void)
{
    static const char plain[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_./+@";
    const char *root = getenv("TMPDIR");

    if (root == NULL || root[0] != '/' || strlen(root) > LONGEST_TMPDIR ||
        root[strspn(root, plain)] != '\0' || access(root, W_OK | X_OK) != 0)
        return "/tmp";
    return root;
}

const char *site_make_private_directory(Arena *arena, Error *error)
{
    /* pg_upgrade tidies the paths that it prints, so this one must be tidy already. */
    const char *root = path_resolve(arena, temporary_root());
    char *run =
        path_join(arena, root && strlen(root) <= LONGEST_TMPDIR ? root : "/tmp", "pg_hoist.XXXXXX");
    if (mkdtemp(run) == NULL) {
        error_file(error, "create directory", run);
        error_hint(error, "Set TMPDIR to a directory that this user can write to.");
        return NULL;
    }
    return run;
}

bool site_open(Site *site, Error *error)
{
    Arena *arena = &site->arena;

    /* File times and time() may read different clocks, a tick apart. */
    site->started = time(NULL) - 1;
    site->locks[0] = site->locks[1] = -1;
    if (site->old.datadir != NULL && site->new.datadir != NULL) {
        bool same =
            text_is(path_resolve(arena, site->old.datadir), path_resolve(arena, site->new.datadir));

        if (!lock_directory(site->old.datadir, &site->locks[0], error) ||
            (!same && !lock_directory(site->new.datadir, &site->locks[1], error)))
            return false;
        site_list_tablespace_directories(site, &site->earlier_tablespace_directories);
        (void)!file_list(path_join(arena, site->new.datadir, OUTPUT_DIRECTORY),
                         &site->earlier_logs);
    }

    const char *run = site_make_private_directory(arena, error);
    if (run == NULL)
        return false;
    site->run_directory = run;
    site->old_standins = path_join(arena, run, "old");
    site->new_standins = path_join(arena, run, "new");
    site->old_socket_directory = path_join(arena, run, "s");
    site->old_socket_link =
        arena_format(arena, "%s/.s.PGSQL.%d", site->socket_directory ? site->socket_directory : run,
                     site->old_port);
    site->stock_socket_directory = site->socket_directory;
    if (site->stock_socket_directory == NULL)
        site->stock_socket_directory = path_resolve(arena, ".");
    if (site->stock_socket_directory == NULL)
        site->stock_socket_directory = ".";
    return true;
}

void site_close(Site *site)
{
    for (size_t i = 0; i < lengthof(site->locks); i++)
        if (site->locks[i] >= 0)
            close(site->locks[i]);
    args_free(&site->earlier_tablespace_directories);
    args_free(&site->earlier_logs);
    arena_free(&site->arena);
}

void site_hide_paths(const Site *site, Span text, Buf *out)
{
    const char *const pairs[][2] = {
        {site->old_standins, site->old.bindir},
        {site->new_standins, site->new.bindir},
        {site->old_socket_directory, site->stock_socket_directory},
        {site->run_directory, site->stock_socket_directory},
    };
    Buf current = {0};

    buf_add_span(&current, text);
    for (size_t i = 0; i < lengthof(pairs); i++) {
        Buf next = {0};

        if (pairs[i][0] == NULL || pairs[i][1] == NULL)
            continue;
        buf_add_replacing(&next, buf_span(&current), pairs[i][0], pairs[i][1]);
        buf_free(&current);
        current = next;
    }
    buf_add_span(out, buf_span(&current));
    buf_free(&current);
}

bool site_mark_restored(const Site *site, Error *error)
{
    char *path = mem_format("%s/" RESTORED_MARK, site->run_directory);
    bool ok = file_replace(path, span_of(""), 0600, error);

    free(path);
    return ok;
}

bool site_is_restored(const char *run_directory)
{
    return file_exists_in(run_directory, RESTORED_MARK);
}

void site_mark_accepted(const Site *site)
{
    char *path = mem_format("%s/" ACCEPTED_MARK, site->run_directory);

    file_append(path, span_of(""));
    free(path);
}

static bool lies_in(Arena *arena, const char *path, const char *directory)
{
    const char *resolved = path_resolve(arena, directory);

    return resolved != NULL &&
           text_starts_with(path_resolve(arena, path), arena_format(arena, "%s/", resolved));
}

static bool is_servers_own(const char *name)
{
    static const char *const patterns[] = {"base",         "global",       "log",
                                           "PG_VERSION",   "postmaster.*", "current_logfiles",
                                           "lost+found",   "*.conf",       "conf.d",
                                           "*.crt",        "*.key",        "pg_commit_ts",
                                           "pg_dynshmem",  "pg_logical",   "pg_multixact",
                                           "pg_notify",    "pg_replslot",  "pg_serial",
                                           "pg_snapshots", "pg_stat",      "pg_stat_tmp",
                                           "pg_subtrans",  "pg_tblspc",    "pg_twophase",
                                           "pg_wal",       "pg_xact",      OUTPUT_DIRECTORY};

    for (size_t i = 0; i < lengthof(patterns); i++)
        if (fnmatch(patterns[i], name, 0) == 0)
            return true;
    return false;
}

bool site_new_holds_other_files(const Site *site)
{
    Arena arena = {0};
    const char *tablespaces = path_join(&arena, site->old.datadir, "pg_tblspc");
    Args links = {0};
    Args names = {0};
    bool found = !file_list(site->new.datadir, &names) ||
                 lies_in(&arena, path_join(&arena, site->old.datadir, "base"), site->new.datadir) ||
                 lies_in(&arena, path_join(&arena, site->old.datadir, "pg_wal"), site->new.datadir);

    vec_each (name, &names)
        found |= !is_servers_own(*name);
    (void)!file_list(tablespaces, &links);
    vec_each (link, &links)
        found |= lies_in(&arena, path_join(&arena, tablespaces, *link), site->new.datadir);
    args_free(&links);
    args_free(&names);
    arena_free(&arena);
    return found;
}

void site_remove_socket_link(const Site *site)
{
    char target[PATH_MAX] = "";

    if (readlink(site->old_socket_link, target, sizeof(target) - 1) > 0 &&
        text_starts_with(target, site->old_socket_directory))
        unlink(site->old_socket_link);
}

void site_list_tablespace_directories(const Site *site, Args *out)
{
    Arena arena = {0};
    Args links = {0};
    const char *parent = path_join(&arena, site->old.datadir, "pg_tblspc");
    const char *prefix =
        arena_format(&arena, "PG_%d_",
                     site->major ? site->major->number : server_version(site->new.datadir) / 10000);

    (void)!file_list(parent, &links);
    vec_each (link, &links) {
        const char *location = path_resolve(&arena, path_join(&arena, parent, *link));
        Args names = {0};

        if (location != NULL && file_list(location, &names))
            vec_each (name, &names)
                if (text_starts_with(*name, prefix))
                    args_add(out, path_join(&arena, location, *name));
        args_free(&names);
    }
    args_free(&links);
    arena_free(&arena);
}

const char *site_log_directory(const Site *site, Arena *arena)
{
    const char *root = path_join(arena, site->new.datadir, OUTPUT_DIRECTORY);
    const char *found = NULL;
    Args runs = {0};

    (void)!file_list(root, &runs);
    vec_each (run, &runs)
        if (!args_contain(&site->earlier_logs, *run))
            found = arena_format(arena, "%s/%s/log", root, *run);
    args_free(&runs);
    return found;
}

static void hide_paths_in_file(const Site *site, const char *path)
{
    struct stat status;
    Error error = {0};
    Buf text = {0};
    Buf hidden = {0};

    if (stat(path, &status) == 0 && file_read(path, &text) &&
        memmem(buf_text(&text), text.length, site->run_directory, strlen(site->run_directory))) {
        site_hide_paths(site, buf_span(&text), &hidden);
        (void)!file_replace(path, buf_span(&hidden), status.st_mode & 0777, &error);
    }
    error_clear(&error);
    buf_free(&text);
    buf_free(&hidden);
}

bool site_clean_up(const Site *site)
{
    Arena arena = {0};
    Args logs = {0};
    bool stopped = true;

    if (site->old.datadir != NULL && site->new.datadir != NULL) {
        const char *log_directory = site_log_directory(site, &arena);

        stopped =
            postmaster_stop_both(site->old.datadir, site->new.datadir,
                                 file_exists_in(site->run_directory, ACCEPTED_MARK), site->started);
        hide_paths_in_file(site, path_join(&arena, site->old.datadir, "postmaster.opts"));
        hide_paths_in_file(site, path_join(&arena, site->new.datadir, "postmaster.opts"));
        if (log_directory != NULL && file_list(log_directory, &logs))
            vec_each (log, &logs)
                hide_paths_in_file(site, path_join(&arena, log_directory, *log));
    }
    site_remove_socket_link(site);
    file_remove_tree(site->run_directory);
    args_free(&logs);
    arena_free(&arena);
    return stopped;
}
