#include "state/status.h"

#include "base/json.h"
#include "base/quote.h"
#include "cluster/datadir.h"
#include "report/report_file.h"
#include "state/advice.h"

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
    [NEW_IS_UNUSED] = {"unused", "is unused: no upgrade into it has begun"},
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

static const char *describe_way_back(Situation *situation, const char *obstacle)
{
    const char *kept = situation->record.kept;

    if (obstacle == NULL)
        return "open";
    if (situation->old_is_wrong)
        return arena_format(&situation->arena, "unknown. %s", obstacle);
    if (kept == NULL || situation->record.step < RECORD_RESTORED)
        return arena_format(&situation->arena, "none. %s", obstacle);
    return arena_format(
        &situation->arena,
        "only by promoting a standby that was kept on the old version: %s. It "
        "lacks the commits since the cutover. Read \"Going back to a kept standby\" "
        "in the runbook first.",
        kept);
}

bool status_describe(const Cluster *old, const Cluster *new, const char *report, Buf *out,
                     Error *error)
{
    bool busy = datadir_is_locked(old->datadir);
    Situation situation;

    situation_read(&situation, old, new);

    const char *live = situation_live(&situation);
    const char *obstacle = situation_obstacle(&situation);
    const char *next = advice_next_step(&situation, busy);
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
    add_line(out, "Way back:     ", NULL, describe_way_back(&situation, obstacle));
    add_line(out, "Next:         ", NULL, next);

    bool ok = report == NULL ||
              report_write_json(
                  report,
                  json_pack("{ss ss ss sb ss sb sb sb so so ss}", "live", live, "old",
                            old_states[situation.old_state].name, "new",
                            new_states[situation.new_state].name, "new_running",
                            situation.new_running, "step", record_step_name(situation.record.step),
                            "standby", situation.record.standby, "busy", busy, "can_roll_back",
                            obstacle == NULL && !busy, "obstacle", json_text(obstacle),
                            "kept_standbys", json_text(situation.record.kept), "next", next),
                  error);
    situation_free(&situation);
    return ok;
}
