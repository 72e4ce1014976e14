#include "cutover/slots.h"

#include "base/clock.h"
#include "base/quote.h"

#define POLL_SECONDS 0.1

static void create_slot(Slots *slots, const Endpoint *new, const char *name, bool reserve)
{
    Error warning = {0};
    Buf sql = {0};

    buf_add_text(&sql, "SELECT pg_create_physical_replication_slot(");
    quote_literal(&sql, span_of(name));
    buf_format(&sql, ", %s)", reserve ? "true" : "false");
    if (query_one(new, "template1", sql.data, NULL, &warning)) {
        args_add(&slots->kept, name);
    } else {
        error_detail(&slots->trouble, "%s", warning.message.data);
        error_hint(&slots->trouble, "Run this in the new cluster at once: %s;", sql.data);
    }
    error_clear(&warning);
    buf_free(&sql);
}

/* Such a standby will never read the new server's WAL, which would only fill the disk. */
static bool is_slot_of_kept(const Followers *followers, const char *slot)
{
    vec_each (task, &followers->tasks->tasks)
        if (task->role == STANDBY_IS_KEPT && text_is(task->slot, slot))
            return true;
    return false;
}

/* A slot begins at the last checkpoint, which so soon after the start is still the kit's. */
void slots_create(Slots *slots, const Endpoint *new)
{
    const Followers *followers = slots->followers;
    const Rows *old = &followers->slots;
    bool has_kit = followers->report->settings->standby_kit != NULL;

    if (slots->created)
        return;
    slots->created = true;
    for (size_t i = 0; i < old->count; i++) {
        bool used =
            text_is(rows_text(old, i, 1), "t") && !is_slot_of_kept(followers, rows_text(old, i, 0));

        create_slot(slots, new, rows_text(old, i, 0), used);
        if (used && text_is(rows_text(old, i, 2), "f"))
            followers_warn_left_behind(followers, "the standby of slot", rows_text(old, i, 0));
    }
    if (has_kit && followers_need_shared_slot(followers) &&
        !args_contain(&slots->kept, SLOTS_SHARED))
        create_slot(slots, new, SLOTS_SHARED, true);
    if (slots->trouble.detail.length > 0)
        buf_add_text(&slots->trouble.message, "a physical replication slot is missing");
}

/* Until a standby without a slot has caught up, the next checkpoint could recycle its WAL. */
static void drop_shared_slot(const Followers *followers, const Endpoint *new)
{
    double limit = clock_now() + (double)followers->report->settings->timeout;
    Error harmless = {0};
    Rows dropped = {0};

    while (
        query_one(
            new, "template1",
            "SELECT pg_drop_replication_slot('" SLOTS_SHARED "')"
            " WHERE NOT EXISTS (SELECT FROM pg_stat_replication WHERE state IN ('startup', 'catchup')"
            " AND NOT EXISTS (SELECT FROM pg_replication_slots WHERE active_pid = pid))",
            &dropped, &harmless) &&
        dropped.count == 0 && clock_now() < limit)
        clock_sleep(POLL_SECONDS);
    error_clear(&harmless);
    rows_free(&dropped);
}

void slots_release(Slots *slots, const Endpoint *new)
{
    const Followers *followers = slots->followers;
    Error harmless = {0};
    Rows idle = {0};

    if (followers->report->settings->standby_command != NULL && !followers_need_kit(followers) &&
        args_contain(&slots->kept, SLOTS_SHARED))
        drop_shared_slot(followers, new);
    if (slots->kept.count > 0 &&
        query_one(new, "template1",
                  "SELECT slot_name FROM pg_replication_slots WHERE slot_type = 'physical'"
                  " AND NOT active AND restart_lsn IS NOT NULL ORDER BY 1",
                  &idle, &harmless)) {
        args_free(&slots->kept);
        vec_each (slot, &idle.values)
            args_add(&slots->kept, *slot);
    }
    error_clear(&harmless);
    rows_free(&idle);
}

void slots_free(Slots *slots)
{
    args_free(&slots->kept);
    error_clear(&slots->trouble);
}
