#include "upgrade/replication_steps.h"

#include "base/log.h"
#include "base/path.h"
#include "base/quote.h"
#include "cluster/datadir.h"

bool replication_steps_write(void *context, const Endpoint *old, Error *error)
{
    ReplicationSteps *steps = context;
    const Cluster *new = &steps->options->new;
    ReplicationState *state = &steps->state;
    Error trouble = {0};

    if (!replication_state_read(state, old, datadir_major(steps->options->old.datadir), &trouble) ||
        !replication_state_write_script(state, new, &trouble)) {
        error_prefix(&trouble, "there is no script that restores logical replication: ");
        error_hint(&trouble, "If the old cluster has subscriptions, logical replication slots or "
                             "replication origins, synchronize them again from the beginning.");
        report_warn_for_later(steps->report, NULL, &trouble);
    } else if (state->statements.count > 0) {
        steps->script = path_join(&state->arena, new->datadir, REPLICATION_SCRIPT);
    }
    error_clear(&trouble);
    return true;
}

void replication_steps_print(const ReplicationSteps *steps)
{
    const ReplicationState *state = &steps->state;
    Buf path = {0};

    if (steps->script == NULL)
        return;
    quote_shell(&path, steps->script);
    log_line("pg_upgrade has left logical replication behind (slots: %zu, subscriptions: %zu, "
             "origins: %zu)",
             state->slots.count, state->subscriptions.count, state->origins.count);
    log_line("first, before the new server is ever started, restore that with: sh %s", path.data);
    if (state->subscriptions.count > 0)
        log_line("do not enable or refresh a subscription before that, or it will skip changes");
    vec_each (table, &state->unfinished)
        log_line("%s was in its first copy; once the new server runs, empty the table and run "
                 "ALTER SUBSCRIPTION ... REFRESH PUBLICATION",
                 *table);
    if (state->slots.count > 0)
        log_line("a consumer that had not received everything when the old server stopped must "
                 "be synchronized again from the beginning");
    buf_free(&path);
}

void replication_steps_free(ReplicationSteps *steps)
{
    replication_state_free(&steps->state);
}
