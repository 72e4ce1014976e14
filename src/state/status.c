#include "state/status.h"

#include "base/file.h"
#include "base/json.h"
#include "base/path.h"
#include "base/quote.h"
#include "cluster/datadir.h"
#include "replication/replication_state.h"
#include "report/report_file.h"
#include "state/situation.h"

typedef struct State {
    const char *name;
    const char *text;
} State;

static const State old_states[] = {
    [OLD_IS_RUNNING] = {"running", "is running"},
    [OLD_IS_STOPPED] = {"stopped", "is stopped"},
    [OLD_IS_DISABLED] = {"disabled", "is disabled"},
    [OLD_IS_ABSENT] = {"absent", "is not there"},
};

static const State new_states[] = {
    [NEW_IS_ABSENT] = {"absent", "is not there"},
    [NEW_IS_UNUSED] = {"unused", "is as initdb made it"},
    [NEW_IS_UNFINISHED] = {"unfinished", "is unfinished, and has never run"},
    [NEW_IS_READY] = {"ready", "is upgraded, and has never run"},
    [NEW_IS_ABANDONED] = {"abandoned", "has been given up by a rollback"},
    [NEW_HAS_RUN] = {"used", "has run"},
    [NEW_IS_UNKNOWN] = {"unknown", "is in an unknown state"},
};

static const char *const running[] = {
    [HINDRANCE_NONE] = "is running",
    [HINDRANCE_STARTING] = "is starting up",
    [HINDRANCE_STOPPING] = "is shutting down",
    [HINDRANCE_UPGRADE_MODE] = "is running for pg_upgrade only, and takes no clients",
};

static const char *const progress[] = {
    [RECORD_NONE] = "no upgrade into it is recorded",
    [RECORD_BEGUN] = "the upgrade came as far as its checks",
    [RECORD_ACCEPTED] = "the upgrade came as far as the restore",
    [RECORD_RESTORED] = "the upgrade came as far as the transfer of the files",
    [RECORD_UPGRADED] = "the upgrade has finished",
};

static const char *advise_on_old(const Situation *situation)
{
    if (situation->new_state == NEW_IS_READY && situation->old_has_run)
        return "The old server has run since the upgrade, so do not start the new one. "
               "\"pg_hoist rollback\" sets that aside for another attempt.";
    if (situation->new_state == NEW_IS_READY)
        return "Either start the new server, and never again the old one, or go back with "
               "\"pg_hoist rollback\".";
    if (situation->new_state == NEW_IS_UNFINISHED && situation->record.standby)
        return "Repeat \"pg_hoist standby\", or go back with \"pg_hoist rollback\".";
    if (situation_is_unstarted(situation))
        return "Do not start the new server. Run \"pg_hoist rollback\", which says how to go on.";
    if (situation->old_hindrance == HINDRANCE_UPGRADE_MODE)
        return "If no pg_upgrade is at work, run \"pg_hoist rollback\", which stops pg_upgrade's "
               "server and says how to start the old server.";
    if (situation->old_hindrance == HINDRANCE_STOPPING)
        return "Wait until the old server has shut down, and then start it again.";
    if (situation->old_hindrance == HINDRANCE_STARTING)
        return "Wait until the old server has started.";
    if (situation->old_state == OLD_IS_RUNNING)
        return "The old server may go on serving, or be upgraded.";
    return situation->record.step == RECORD_NONE
               ? "Start the old server, or upgrade it."
               : "Run \"pg_hoist rollback\", which says how to start the old server.";
}

static const char *advise(const Situation *situation, const char *live, bool busy)
{
    if (busy)
        return "A pg_hoist is working on these clusters. Wait for it to end. If it was killed, "
               "its servers stop within seconds.";
    if (text_is(live, "old"))
        return advise_on_old(situation);
    if (text_is(live, "new") && situation->new_hindrance == HINDRANCE_STOPPING)
        return "Wait until the new server has shut down, and then start it again. Do not start the "
               "old one.";
    if (text_is(live, "new"))
        return situation->new_running ? "Go on with the new server, and do not start the old one."
                                      : "Start the new server, and do not start the old one.";
    if (text_is(live, "neither"))
        return "Remove nothing from either cluster. Restore a backup, or fail over to a standby.";
    return "See that -d and -D are the upgrade's own. Touch nothing, and start no server, until "
           "you know which cluster has the latest commits.";
}

/* If the live cluster is not known, a server may be in service on some other directory. */
static bool is_out_of_service(const Situation *situation, const char *live)
{
    return !text_is(live, "unknown") &&
           (situation->old_state != OLD_IS_RUNNING || situation->old_hindrance != HINDRANCE_NONE) &&
           (!situation->new_running || situation->new_hindrance != HINDRANCE_NONE);
}

/* For a cutover that was cut off, and may still be carried on by hand. */
static const char *add_steps_left(Situation *situation, const char *live, const char *advice)
{
    const Record *record = &situation->record;
    const char *script = path_join(&situation->arena, situation->new->datadir, REPLICATION_SCRIPT);

    if (file_exists(script) && !situation->new_running && record->step == RECORD_UPGRADED)
        advice = arena_format(
            &situation->arena,
            "%s Before you start the new server, run the script \"%s\", or "
            "logical replication may skip changes and indexes may give wrong answers. Afterwards REINDEX any index that is invalid.",
            advice, script);
    if (record->concluded)
        return advice;
    if (record->slots != NULL && record->step == RECORD_UPGRADED && !situation->old_has_run &&
        (text_is(live, "new") || situation->new_state == NEW_IS_READY))
        advice = arena_format(&situation->arena,
                              "%s As soon as the new server runs, create those of these physical "
                              "slots that it lacks, with WAL reserved: %s.",
                              advice, record->slots);
    if (record->paused)
        advice = arena_format(&situation->arena,
                              "%s If the clients are still paused, run your resume command last.",
                              advice);
    return advice;
}

static void add_line(Buf *out, const char *label, const char *directory, const char *text)
{
    buf_add_text(out, label);
    if (directory != NULL) {
        buf_add_char(out, '"');
        quote_printable(out, span_of(directory));
        buf_add_text(out, "\" ");
    }
    quote_printable(out, span_of(text));
    buf_add_char(out, '\n');
}

bool status_describe(const Cluster *old, const Cluster *new, const char *report, Buf *out,
                     Error *error)
{
    bool busy = datadir_is_locked(old->datadir);
    Situation situation;

    situation_read(&situation, old, new);

    const char *live = situation_live(&situation);
    const char *obstacle = situation_obstacle(&situation);
    const char *next = advise(&situation, live, busy);
    if (is_out_of_service(&situation, live))
        next = arena_format(&situation.arena, "No server is in service. %s", next);
    if (!busy)
        next = add_steps_left(&situation, live, next);
    add_line(out, "Live cluster: ", NULL, live);
    add_line(out, "Old cluster:  ", old->datadir,
             situation.old_state == OLD_IS_RUNNING ? running[situation.old_hindrance]
                                                   : old_states[situation.old_state].text);
    add_line(out, "New cluster:  ", new->datadir,
             situation.new_running ? running[situation.new_hindrance]
                                   : new_states[situation.new_state].text);
    add_line(out, "Progress:     ", NULL,
             situation.record_unreadable ? "unknown, because the record cannot be read"
                                         : progress[situation.record.step]);
    add_line(out, "Way back:     ", NULL,
             obstacle ? arena_format(&situation.arena, "none. %s", obstacle) : "open");
    add_line(out, "Next:         ", NULL, next);

    bool ok =
        report == NULL ||
        report_write_json(
            report,
            json_pack("{ss ss ss sb ss sb sb sb so ss}", "live", live, "old",
                      old_states[situation.old_state].name, "new",
                      new_states[situation.new_state].name, "new_running", situation.new_running,
                      "step", record_step_name(situation.record.step), "standby",
                      situation.record.standby, "busy", busy, "can_roll_back",
                      obstacle == NULL && !busy, "obstacle", json_text(obstacle), "next", next),
            error);
    situation_free(&situation);
    return ok;
}
