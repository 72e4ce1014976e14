#include "preflight/restart.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include "base/file.h"
#include "base/path.h"
#include "base/quote.h"
#include "cluster/control.h"
#include "cluster/datadir.h"
#include "config/config_paths.h"
#include "config/config_store.h"
#include "server/postmaster.h"
#include "server/trial.h"

#define WOULD_NOT_START "the old server would not start again: "

enum {
    STARTED,
    LOADS_FILES,
    IN_RECOVERY,
    PAGE_SIZE,
    HUGE_PAGES,
    SLOTS,
    LOGICAL_SLOTS
};

static const char state_query[] =
    "SELECT date_part('epoch', pg_postmaster_start_time()),"
    " current_setting('shared_preload_libraries') <> '' OR current_setting('ssl') = 'on',"
    " pg_is_in_recovery(), current_setting('block_size'), current_setting('huge_pages'),"
    " count(*), count(nullif(slot_type, 'physical')) FROM pg_replication_slots";

typedef struct Restart {
    Cluster live; /* with the options that its server runs with */
    const char *private_directory;
    Report *report;
    Rows state;
    Arena arena;
} Restart;

static void fail(const Restart *restart, Error *cause)
{
    error_prefix(cause, WOULD_NOT_START);
    error_hint(cause, "Fix that before the server is stopped: pg_upgrade starts it, and so would "
                      "a rollback. ALTER SYSTEM RESET takes back what ALTER SYSTEM has set.");
    report_fail(restart->report, NULL, cause);
    error_clear(cause);
}

static const char *setting(Restart *restart, const char *name)
{
    const Cluster *live = &restart->live;

    return datadir_setting(&restart->arena, live->bindir, live->directory, live->options, name);
}

/* The trial server uses little memory, so shared_buffers and huge_pages are checked here. */
static void check_memory(Restart *restart)
{
    const char *buffers = setting(restart, "shared_buffers");
    uint64_t bytes =
        buffers ? strtoull(buffers, NULL, 10) * rows_number(&restart->state, 0, PAGE_SIZE) : 0;
    struct sysinfo system;
    Error cause = {0};
    Buf pages = {0};

    if (sysinfo(&system) == 0 && bytes > (system.totalram + system.totalswap) * system.mem_unit) {
        error_set(&cause, "shared_buffers is set to more memory than this host has");
        fail(restart, &cause);
    }
    if (!text_is(rows_text(&restart->state, 0, HUGE_PAGES), "on") &&
        text_is(setting(restart, "huge_pages"), "on") &&
        file_read("/proc/sys/vm/nr_hugepages", &pages) && text_is(pages.data, "0\n")) {
        error_set(&cause, "huge_pages is set to on, and this host has none");
        fail(restart, &cause);
    }
    buf_free(&pages);
}

/*
 * The trial cluster has no slots, so the settings that they need are checked here.  From 19 on, the
 * server turns logical decoding on when it is needed.
 */
static void check_slots(Restart *restart)
{
    uint64_t slots = rows_number(&restart->state, 0, SLOTS);
    const char *level = slots ? setting(restart, "wal_level") : NULL;
    const char *room = slots ? setting(restart, "max_replication_slots") : NULL;
    Error cause = {0};

    if (room != NULL && strtoull(room, NULL, 10) < slots) {
        error_set(&cause, "max_replication_slots is set too low for its slots");
        fail(restart, &cause);
    }
    if (text_is(level, "minimal") ||
        (text_is(level, "replica") && rows_number(&restart->state, 0, LOGICAL_SLOTS) > 0 &&
         !major_has(datadir_major(restart->live.datadir), FEATURE_DECODING_ON_DEMAND))) {
        error_set(&cause, "wal_level is set too low for its slots");
        fail(restart, &cause);
    }
}

/*
 * The trial server writes only to its own directory, so the real places are checked here.  Of
 * these, a server creates only the log's directory itself.
 */
static void check_outputs(Restart *restart)
{
    Arena *arena = &restart->arena;
    const char *name = text_is(setting(restart, "logging_collector"), "on")
                           ? setting(restart, "log_directory")
                           : NULL;
    const char *logs = name ? path_from(arena, restart->live.datadir, name) : NULL;
    const char *sockets = setting(restart, "unix_socket_directories");
    Error cause = {0};

    if (logs != NULL && access(file_exists(logs) ? logs : path_directory(arena, logs), W_OK) != 0) {
        error_file(&cause, "write to log_directory", logs);
        fail(restart, &cause);
    }
    if (text_starts_with(sockets, "/") && strchr(sockets, ',') == NULL &&
        access(sockets, W_OK) != 0) {
        error_file(&cause, "write to unix_socket_directories", sockets);
        fail(restart, &cause);
    }
}

static void check_directory(Restart *restart)
{
    static const char *const files[] = {"recovery.signal", "standby.signal", "recovery.conf"};
    const char *datadir = restart->live.datadir;
    Error cause = {0};

    for (size_t i = 0; i < lengthof(files); i++) {
        if (text_is(rows_text(&restart->state, 0, IN_RECOVERY), "f") &&
            file_exists_in(datadir, files[i])) {
            error_set(&cause, "it is a primary, and \"%s/%s\" would make it recover", datadir,
                      files[i]);
            fail(restart, &cause);
        }
    }
    if (file_mode(datadir) & (S_IWGRP | S_IRWXO)) {
        error_set(&cause, "directory \"%s\" is open to others, and needs mode 0700", datadir);
        fail(restart, &cause);
    }
}

/*
 * Files that have not changed since the server started need no trial.  That does not hold if they
 * load libraries or certificates, which may have changed.
 */
static bool is_proven(const Restart *restart, const Config *config)
{
    double started = strtod(rows_text(&restart->state, 0, STARTED), NULL);
    bool proven = text_is(rows_text(&restart->state, 0, LOADS_FILES), "f");
    struct stat status;

    vec_each (file, &config->tree.files)
        proven = proven && stat((*file)->source, &status) == 0 &&
                 (double)status.st_ctim.tv_sec + (double)status.st_ctim.tv_nsec / 1e9 < started;
    return proven;
}

static void show_real_paths(Buf *text, const char *copy, const char *real)
{
    Buf shown = {0};

    buf_add_replacing(&shown, buf_span(text), copy, real);
    buf_free(text);
    *text = shown;
}

/* An empty cluster gets a copy of the files, and its server judges them. */
static bool try_copy(Restart *restart, Config *config, Error *error)
{
    Cluster copy = {.bindir = restart->live.bindir};
    Control control = {0};
    Report unheard;
    Error cause = {0};

    report_init(&unheard, restart->report->settings);

    bool ok = control_read(&control, restart->live.bindir, restart->live.datadir, error) &&
              trial_create(&copy, control.wal_segment_bytes, restart->private_directory,
                           &restart->arena, error) &&
              config_paths_move(config, copy.datadir, &unheard, error) &&
              config_store(&config->tree, copy.datadir, &unheard, error);
    copy.options = arena_format(
        &restart->arena,
        "%s -c config_file=%s/postgresql.conf -c hba_file=%s/pg_hba.conf -c ident_file=%s/pg_ident.conf",
        restart->live.options, copy.datadir, copy.datadir, copy.datadir);
    if (ok && !trial_start(&copy, restart->private_directory, &cause)) {
        vec_each (file, &config->tree.files) {
            const char *path = path_join(&restart->arena, copy.datadir, (*file)->target);

            show_real_paths(&cause.message, path, (*file)->source);
            show_real_paths(&cause.detail, path, (*file)->source);
        }
        fail(restart, &cause);
    }
    report_free(&unheard);
    control_free(&control);
    return ok;
}

static bool check_files(Restart *restart, Error *error)
{
    const Cluster *live = &restart->live;
    Config config = {0};
    Error cause = {0};

    if (!datadir_check_settings(live->bindir, live->directory, live->options, &cause)) {
        fail(restart, &cause);
        return true;
    }
    check_memory(restart);
    check_slots(restart);
    check_outputs(restart);

    bool ok = config_read(&config, live, live->datadir, error) &&
              (is_proven(restart, &config) || try_copy(restart, &config, error));
    config_free(&config);
    return ok;
}

bool restart_check(const Cluster *live, const char *private_directory, Report *report, Error *error)
{
    Restart restart = {.live = *live, .private_directory = private_directory, .report = report};

    restart.live.options = postmaster_options(&restart.arena, live->datadir);

    bool ok = cluster_query(live, "template1", state_query, &restart.state, error);
    if (ok)
        check_directory(&restart);
    ok = ok && check_files(&restart, error);
    rows_free(&restart.state);
    arena_free(&restart.arena);
    return ok;
}
