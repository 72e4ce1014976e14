#include "server/server_settings.h"

#include <inttypes.h>
#include <string.h>

#include "base/quote.h"
#include "cluster/datadir.h"
#include "server/locks.h"

#define DEFAULT_LOCKS_PER_SLOT 64

/* So many more backend slots cost a restore less than 1%. */
#define MOST_SLOTS_OF_NEW 256

/* 128 MB, in blocks of the usual size. */
#define PIPELINED_BUFFERS 16384

static uint64_t configured_number(const ServerStart *start, const char *name, uint64_t fallback)
{
    Arena arena = {0};
    const char *shown =
        datadir_setting(&arena, start->bindir, start->directory, start->options, name);
    uint64_t value;

    if (shown == NULL || !span_to_uint(span_of(shown), INT32_MAX, &value))
        value = fallback;
    arena_free(&arena);
    return value;
}

/*
 * For each strong lock, a server visits every backend slot.  The new cluster has no standby yet,
 * and pg_upgrade's last start records its own settings again, so it can have larger slots instead.
 */
static void enlarge_lock_table(const ServerStart *start, Buf *out)
{
    uint64_t per_slot =
        MAX_OF(configured_number(start, "max_locks_per_transaction", DEFAULT_LOCKS_PER_SLOT), 1);
    bool callers_own = strstr(start->options, "locks_per_transaction") != NULL ||
                       strstr(start->options, "locks-per-transaction") != NULL;
    uint64_t locks = start->locks;

    /* The connections' slots grow too, and count, or thousands of them would waste gigabytes. */
    if (!start->is_old && !callers_own && locks / per_slot > MOST_SLOTS_OF_NEW) {
        uint64_t connections = configured_number(start, "max_connections", 0);

        per_slot = MAX_OF(per_slot, locks / (MOST_SLOTS_OF_NEW + connections) + 1);
        locks -= MIN_OF(locks, per_slot * connections);
        buf_format(out, "-c max_locks_per_transaction=%" PRIu64 " ", per_slot);
    }
    locks_add_setting(start->major, locks, per_slot, out);
}

/* Nothing here raises a limit that the operator has set on disk space or on shared buffers. */
static void add_tuning(const ServerStart *start, Buf *out)
{
    enlarge_lock_table(start, out);

    /* With io_uring, every backend slot takes a file descriptor. */
    if (major_has(start->major, FEATURE_IO_METHOD))
        buf_add_text(out, " -c io_method=worker");

    /* Catalog queries look costly enough to be compiled, which takes longer than they do. */
    if (major_has(start->major, FEATURE_JIT))
        buf_add_text(out, " -c jit=off");

    /* Counting the reads of catalogs is a noticeable part of the cost of a short connection. */
    if (start->is_old)
        buf_add_text(out, " -c track_counts=off -c autovacuum=off");

    /* Nothing is recovered from this WAL, so zeroed segments are wasted. */
    if (!start->is_old)
        buf_add_text(out, " -c wal_init_zero=off");
}

static void add_precautions(const ServerStart *start, Buf *out)
{
    /* The restore's segments must not pile up until they are archived. */
    if (!start->is_old)
        buf_add_text(out, " -c archive_mode=off");

    /* Before 17 a subscriber applies changes even in upgrade mode, and uses XIDs for them. */
    if (start->is_old && major_has(start->major, FEATURE_LOGICAL_REPLICATION))
        buf_add_text(out, " -c max_logical_replication_workers=0");

    /* So would a login trigger that writes, on each of pg_upgrade's connections. */
    if (start->is_old && major_has(start->major, FEATURE_LOGIN_TRIGGERS))
        buf_add_text(out, " -c event_triggers=off");
}

/*
 * A host reserves huge pages for one server with its own settings.  The slots would need more, and
 * so would a second server, so such a server runs on ordinary pages and few buffers.
 */
static void add_memory_limits(const ServerStart *start, Buf *out)
{
    Arena arena = {0};

    if (start->private_socket != NULL ||
        (!start->untuned && text_is(datadir_setting(&arena, start->bindir, start->directory,
                                                    start->options, "huge_pages"),
                                    "on"))) {
        if (configured_number(start, "shared_buffers", UINT64_MAX) > PIPELINED_BUFFERS)
            buf_add_text(out, " -c shared_buffers=128MB");
        buf_add_text(out, " -c huge_pages=off");
    }
    arena_free(&arena);
}

size_t server_settings_compose(const ServerStart *start, Buf *out)
{
    if (!start->untuned)
        add_tuning(start, out);
    add_precautions(start, out);
    add_memory_limits(start, out);

    size_t own = out->length;
    buf_format(out, " %s", start->options);
    if (start->private_socket != NULL) {
        buf_add_text(out, " -c unix_socket_directories=");
        quote_shell(out, start->private_socket);
    }
    return own;
}

void server_settings_undo_production(Major major, Buf *out)
{
    buf_add_text(out, "-c logging_collector=off -c log_destination=stderr -c statement_timeout=0");
    if (major_has(major, FEATURE_TRANSACTION_TIMEOUT))
        buf_add_text(out, " -c transaction_timeout=0");
}

void server_settings_explain_untuned(bool is_old, Error *warning)
{
    error_set(warning, "the %s server did not start with pg_hoist's settings, and is tried without",
              is_old ? "old" : "new");
    error_detail(warning, "Its lock table then has only the size that its configuration gives it.");
}
