#include "cutover/forecast.h"

#include "base/clock.h"
#include "base/path.h"
#include "base/signals.h"
#include "base/tree.h"
#include "cluster/datadir.h"
#include "server/cluster_query.h"
#include "stage/digest.h"

/* Seconds, as measured on two cores with a local disk.  A rehearsal has none of these steps. */
#define STOP_AND_START 0.15
#define SWITCH 0.1
#define PRIVATE_START 0.1
#define KIT 0.15
#define SYNCHRONOUS_STANDBY 0.3
#define PER_RELATION 2e-6
#define PER_DATABASE 1e-3
#define PER_COPIED_RELATION 60e-6

/* Bytes in a second.  It is on the slow side, since too long an outage is the greater harm. */
#define COPY_RATE 300e6

/* A session drops its temporary objects when the server stops, and the digest leaves them out. */
static bool has_only_temporary_changes(Cutover *cutover, const CensusDatabase *database)
{
    const Cluster *old = &cutover->options.old;
    Major major = datadir_major(old->datadir);
    DigestLayout layout = {0};
    Error unknown = {0};
    Rows temporary = {0};
    Buf then = {0};
    Buf now = {0};
    bool found =
        cutover->to_stage.proof.changed != 0 &&
        cluster_query(old, database->head.name,
                      digest_is_possible(major)
                          ? "SELECT 1 FROM pg_namespace WHERE nspname ~ '^pg_temp_' LIMIT 1"
                          : "SELECT 1 FROM pg_class WHERE relpersistence = 't' LIMIT 1",
                      &temporary, &unknown) &&
        temporary.count > 0 &&
        (!digest_is_possible(major) ||
         (stage_read_digest(&cutover->to_stage.stage, database->head.oid, &then) &&
          digest_read(&layout, &cutover->service.endpoint, major, database->head.name, &now,
                      &unknown) &&
          span_equal(buf_span(&then), buf_span(&now))));

    digest_free_layout(&layout);
    error_clear(&unknown);
    rows_free(&temporary);
    buf_free(&then);
    buf_free(&now);
    return found;
}

bool forecast_look(Cutover *cutover)
{
    Proof *proof = &cutover->to_stage.proof;
    size_t count = error_is_set(&cutover->to_stage.obstacle) ? 0 : proof->now.databases.count;

    if (!query_one(&cutover->service.endpoint, "template1", "CHECKPOINT", NULL, &cutover->error))
        return false;
    error_clear(&cutover->outdated);
    for (size_t i = 0; i < count && !error_is_set(&cutover->outdated); i++)
        if (!proof_compare(proof, i, cutover->options.old.datadir, true, &cutover->outdated) &&
            has_only_temporary_changes(cutover, &proof->now.databases.items[i]))
            error_clear(&cutover->outdated);
    forecast_update(cutover);
    return signals_check(&cutover->error);
}

static double time_to_copy(Cutover *cutover, size_t relations)
{
    const char *datadir = cutover->options.old.datadir;
    Args places = {0};

    if (cutover->options.transfer < TRANSFER_CLONE && cutover->data_bytes == 0) {
        args_add(&places, path_join(&cutover->arena, datadir, "base/."));
        datadir_list_tablespaces(datadir, datadir_major(datadir), &places);
        vec_each (place, &places)
            cutover->data_bytes += tree_size(*place);
        args_free(&places);
    }
    return cutover->options.transfer >= TRANSFER_LINK
               ? 0
               : (double)cutover->data_bytes / COPY_RATE + (double)relations * PER_COPIED_RELATION;
}

void forecast_update(Cutover *cutover)
{
    const Switch *plan = &cutover->to_stage;
    const Census *census = &plan->proof.then;
    const RehearsalReport *rehearsal = &cutover->rehearsal;
    double seconds = STOP_AND_START + cutover->indexes.seconds;
    size_t relations = 0;

    if (!rehearsal->finished)
        return;
    vec_each (database, &census->databases)
        relations += database->relations.count;
    if (error_is_set(&plan->stage.problem))
        seconds += rehearsal->downtime;
    else if (error_is_set(&plan->obstacle) || error_is_set(&cutover->outdated))
        seconds += rehearsal->changed_downtime;
    else
        seconds += SWITCH + (double)relations * PER_RELATION +
                   (double)census->databases.count * PER_DATABASE +
                   (plan->asks_old || proof_has_origins(&plan->proof) ? 2 * PRIVATE_START : 0);
    if (cutover->options.settings.standby_kit != NULL)
        seconds += PRIVATE_START + KIT + (double)relations * PER_RELATION;
    if (cutover->followers.needed > 0)
        seconds += SYNCHRONOUS_STANDBY + (double)relations * PER_RELATION;
    cutover->copy_seconds = time_to_copy(cutover, relations);
    cutover->report.expected_outage = seconds + cutover->copy_seconds;
}

bool forecast_check_limit(const Cutover *cutover, Error *error)
{
    const Error *obstacle = &cutover->to_stage.obstacle;
    double limit = cutover->options.settings.max_outage;
    Buf duration = {0};

    if (limit == 0 || cutover->report.expected_outage <= limit)
        return true;
    clock_describe(cutover->report.expected_outage, &duration);
    error_set(error, "the expected outage of %s is longer than --max-outage", duration.data);
    if (error_is_set(obstacle) || error_is_set(&cutover->outdated))
        error_detail(
            error, "pg_upgrade would have to run in it, because %s.",
            buf_text(error_is_set(obstacle) ? &obstacle->message : &cutover->outdated.message));
    else if (cutover->copy_seconds > 0)
        error_detail(error, "It includes transferring the data files, which --link would save.");
    if (cutover->indexes.seconds > 0)
        error_detail(error, "It includes rebuilding indexes.");
    error_hint(error, error_is_set(&cutover->outdated)
                          ? "Hold back schema changes during the cutover, or raise --max-outage."
                      : error->detail.length > 0
                          ? "Remove that cause, or raise --max-outage."
                          : "No shorter outage can be expected here. Raise --max-outage.");
    buf_free(&duration);
    return false;
}
