#include "server/locks.h"

#include <inttypes.h>

#include "plan/schedule.h"

#define DEFAULT_AUTOVACUUM_SLOTS 16

/* The server allows 262143 backend slots of all kinds. */
#define MOST_SLOTS 200000

const char *const locks_settings[] = {"max_locks_per_transaction", "max_connections",
                                      "max_worker_processes",      "max_prepared_transactions",
                                      "max_wal_senders",           "autovacuum_max_workers",
                                      "autovacuum_worker_slots",   NULL};

static const char *autovacuum_setting(Major major)
{
    return major_has(major, FEATURE_AUTOVACUUM_SLOTS) ? "autovacuum_worker_slots"
                                                      : "autovacuum_max_workers";
}

bool locks_counts_setting(Major major, const char *name)
{
    return !text_starts_with(name, "autovacuum") || text_is(name, autovacuum_setting(major));
}

void locks_note(LockTable *table, Span name, Span value)
{
    uint64_t number;

    if (!span_to_uint(value, INT32_MAX, &number))
        return;
    if (span_is(name, "max_locks_per_transaction"))
        table->per_slot = number;
    else if (span_is(name, "max_connections") || span_is(name, "max_worker_processes") ||
             span_is(name, "max_prepared_transactions") ||
             span_is(name, autovacuum_setting(table->major)) ||
             (span_is(name, "max_wal_senders") && major_has(table->major, FEATURE_SENDER_SLOTS)))
        table->slots += number;
}

/* The autovacuum launcher has a slot too. */
uint64_t locks_capacity(const LockTable *table)
{
    return table->per_slot * (table->slots + 1);
}

void locks_add_query(Buf *out)
{
    buf_add_text(out, "SELECT name, setting FROM pg_settings WHERE name IN (");
    for (const char *const *name = locks_settings; *name != NULL; name++)
        buf_format(out, "'%s'%c", *name, name[1] ? ',' : ')');
}

void locks_add_setting(Major major, uint64_t locks, uint64_t locks_per_slot, Buf *out)
{
    uint64_t slots = locks / MAX_OF(locks_per_slot, 1) + DEFAULT_AUTOVACUUM_SLOTS;

    buf_format(out, "-c %s=%" PRIu64, autovacuum_setting(major), MIN_OF(slots, MOST_SLOTS));
}

/* Batches are bounded, but one key or trigger on a partitioned table locks every partition. */
uint64_t locks_for_restore(uint64_t relations, size_t jobs)
{
    return relations + (uint64_t)jobs * BATCH_DEFAULT_LIMITS.locks * 2;
}
