#include "upgrade/server.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/major.h"
#include "base/quote.h"
#include "plan/schedule.h"
#include "replay/process.h"

#define DEFAULT_LOCKS_PER_SLOT 64
#define DEFAULT_TABLESPACE 1663
#define DEFAULT_SLOTS 16

/* 128 MB, in blocks of the usual size. */
#define PIPELINED_BUFFERS 16384

/* The server allows 262143 backend slots of all kinds. */
#define MOST_SLOTS 200000

void server_lock_setting(int version, uint64_t locks, uint64_t locks_per_slot, Buf *out)
{
    uint64_t slots = locks / MAX_OF(locks_per_slot, 1) + DEFAULT_SLOTS;

    buf_format(out, "-c %s=%" PRIu64, major_autovacuum_slots_setting(version),
               MIN_OF(slots, MOST_SLOTS));
}

/* Batches are bounded, but one key or trigger on a partitioned table locks every partition. */
uint64_t server_restore_locks(uint64_t relations, size_t jobs)
{
    return relations + (uint64_t)jobs * BATCH_DEFAULT_LIMITS.locks * 2;
}

/* The options are shell text by pg_ctl's own contract, and are read here as it will read them. */
static char *show_setting(Arena *arena, const char *bindir, const char *directory,
                          const char *options, const char *name)
{
    char *arguments[] = {
        "/bin/sh",
        "-c",
        arena_format(arena, "exec \"$0\" -C %s -D \"$1\" %s 2>/dev/null", name, options),
        path_join(arena, bindir, "postgres"),
        arena_strdup(arena, directory),
        NULL};
    Buf output = {0};
    Error error = {0};
    char *value = NULL;

    if (process_capture(arguments, NULL, &output, &error) && output.length > 1)
        value = arena_strndup(arena, output.data, output.length - 1);
    error_clear(&error);
    buf_free(&output);
    return value;
}

static uint64_t configured_number(const Call *call, const char *bindir, const char *name,
                                  uint64_t fallback)
{
    Arena arena = {0};
    const char *shown =
        show_setting(&arena, bindir, call->datadir, call->arguments.items[call->options_at], name);
    uint64_t value;

    if (shown == NULL || !span_to_uint(span_of(shown), INT32_MAX, &value))
        value = fallback;
    arena_free(&arena);
    return value;
}

/* Nothing here raises a limit that the operator has set on disk space or on shared buffers. */
static void add_tuning(const Call *call, const char *bindir, const ServerNeeds *needs, Buf *out)
{
    server_lock_setting(
        needs->version, needs->locks,
        configured_number(call, bindir, "max_locks_per_transaction", DEFAULT_LOCKS_PER_SLOT), out);

    /* With io_uring, every backend slot takes a file descriptor. */
    if (needs->version >= 180000)
        buf_add_text(out, " -c io_method=worker");

    /* Catalog queries look costly enough to be compiled, which takes longer than they do. */
    if (needs->version >= 110000)
        buf_add_text(out, " -c jit=off");

    /* Counting the reads of catalogs is a noticeable part of the cost of a short connection. */
    if (needs->is_old)
        buf_add_text(out, " -c track_counts=off -c autovacuum=off");

    /* Nothing is recovered from this WAL, so zeroed segments are wasted. */
    if (!needs->is_old)
        buf_add_text(out, " -c wal_init_zero=off");
}

static void add_precautions(const ServerNeeds *needs, Buf *out)
{
    /* The restore's segments must not pile up until they are archived. */
    if (!needs->is_old)
        buf_add_text(out, " -c archive_mode=off");

    /* Before 17 a subscriber applies changes even in upgrade mode, and uses XIDs for them. */
    if (needs->is_old && needs->version >= 100000)
        buf_add_text(out, " -c max_logical_replication_workers=0");

    /* So would a login trigger that writes, on each of pg_upgrade's connections. */
    if (needs->is_old && needs->version >= 170000)
        buf_add_text(out, " -c event_triggers=off");
}

/*
 * A host reserves huge pages for one server with its own settings.  The slots would need more, and
 * so would a second server, so such a server runs on ordinary pages and few buffers.
 */
static void add_memory_limits(const Call *call, const char *bindir, const ServerNeeds *needs,
                              Buf *out)
{
    Arena arena = {0};
    const char *given = call->arguments.items[call->options_at];

    if (needs->private_socket != NULL ||
        (!needs->untuned &&
         text_is(show_setting(&arena, bindir, call->datadir, given, "huge_pages"), "on"))) {
        if (configured_number(call, bindir, "shared_buffers", UINT64_MAX) > PIPELINED_BUFFERS)
            buf_add_text(out, " -c shared_buffers=128MB");
        buf_add_text(out, " -c huge_pages=off");
    }
    arena_free(&arena);
}

char *server_start_arguments(const Call *call, const char *bindir, const ServerNeeds *needs,
                             Args *out)
{
    Buf options = {0};

    if (!needs->untuned)
        add_tuning(call, bindir, needs, &options);
    add_precautions(needs, &options);
    add_memory_limits(call, bindir, needs, &options);

    char *own = mem_strdup(buf_text(&options) + strspn(buf_text(&options), " "));
    buf_format(&options, " %s", call->arguments.items[call->options_at]);
    if (needs->private_socket != NULL) {
        buf_add_text(&options, " -c unix_socket_directories=");
        quote_shell(&options, needs->private_socket);
    }
    call_real_arguments(call, bindir, out);
    free(out->items[call->options_at]);
    out->items[call->options_at] = buf_take(&options);
    return own;
}

void server_explain_untuned(bool is_old, Error *warning)
{
    error_set(warning, "the %s server did not start with pg_hoist's settings, and is tried without",
              is_old ? "old" : "new");
    error_detail(warning, "Its lock table then has only the size that its configuration gives it.");
}

char *server_data_directory(Arena *arena, const char *bindir, const char *directory)
{
    if (file_exists(path_join(arena, directory, "PG_VERSION")))
        return path_absolute(arena, directory);
    if (!file_exists(path_join(arena, directory, "postgresql.conf")))
        return NULL;
    return show_setting(arena, bindir, directory, "", "data_directory");
}

char *server_database_directory(Arena *arena, const char *datadir, uint32_t tablespace,
                                uint32_t database)
{
    if (tablespace == DEFAULT_TABLESPACE)
        return arena_format(arena, "%s/base/%" PRIu32, datadir, database);

    /* A tablespace has a directory for each version that uses it, named with a catalog version. */
    const char *location = arena_format(arena, "%s/pg_tblspc/%" PRIu32, datadir, tablespace);
    const char *own = arena_format(arena, "PG_%d_", server_version(datadir) / 10000);
    const char *found = own;
    Args names = {0};

    (void)!file_list(location, &names);
    vec_each (name, &names)
        if (text_starts_with(*name, own))
            found = *name;

    char *directory = arena_format(arena, "%s/%s/%" PRIu32, location, found, database);
    args_free(&names);
    return directory;
}

int server_version(const char *datadir)
{
    Buf text = {0};
    int version = file_read_in(datadir, "PG_VERSION", &text) ? major_parse(buf_text(&text)) : 0;

    buf_free(&text);
    return version;
}
