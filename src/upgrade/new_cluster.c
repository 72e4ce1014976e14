#include "upgrade/new_cluster.h"

#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/log.h"
#include "base/path.h"
#include "base/quote.h"
#include "cluster/bindir.h"
#include "cluster/control.h"
#include "cluster/datadir.h"
#include "config/access_rules.h"
#include "config/config_carry.h"
#include "config/identity.h"
#include "io/capture.h"
#include "state/advice.h"

static void build_command(const UpgradeOptions *options, const Identity *identity, Arena *arena,
                          Args *out)
{
    args_add_all(out, (char *[]){path_join(arena, options->new.bindir, "initdb"), "-D",
                                 (char *)options->new.datadir, "--auth=reject", NULL});
    identity_initdb_options(identity, options->major, out);
    if (options->waldir != NULL)
        args_add(out, arena_format(arena, "--waldir=%s", options->waldir));
    if (file_mode(options->old.datadir) & S_IRGRP)
        args_add(out, "--allow-group-access");
}

static bool is_debians(const Cluster *cluster)
{
    return file_exists_in(cluster->directory, "start.conf");
}

/* -D may be production's by mistake, which must be neither started nor said to need emptying. */
static bool is_unused(const Cluster *cluster, Error *error)
{
    Control control = {0};
    Error unreadable = {0};
    Record record;
    Major found = datadir_major(cluster->datadir);
    Major wanted = bindir_major(cluster->bindir);

    if (found != 0 && found != wanted) {
        error_set(error, "\"%s\" holds a cluster of version %s, but the new programs are of %s",
                  cluster->datadir, major_name(found).text, major_name(wanted).text);
        return error_hint(
            error,
            "If -B is wrong, correct it. Otherwise name a directory that does not exist yet with -D.");
    }

    bool ok = control_read(&control, cluster->bindir, cluster->datadir, error);
    if (ok && record_read(&record, cluster->datadir, &control.arena, &unreadable) &&
        record.step >= RECORD_ACCEPTED && record.step < RECORD_UPGRADED) {
        error_set(error,
                  "\"%s\" holds a cluster that has been used, by an upgrade that did not finish",
                  cluster->datadir);
        ok = error_hint(error, "\"pg_hoist status\" with the same options says whether "
                               "\"pg_hoist rollback\" can set it aside.");
    } else if (ok && !control_is_pristine(&control)) {
        error_set(error, "\"%s\" holds a cluster that has been used", cluster->datadir);
        ok = error_hint(
            error, "Touch nothing in it: it may be the live one. %s",
            is_debians(cluster)
                ? "To make room for a new cluster, give it another name with pg_renamecluster."
                : "To upgrade into a new cluster, name another directory with -D.");
    }
    error_clear(&unreadable);
    control_free(&control);
    return ok;
}

/* No server would read these, so whoever edited them would be misled. */
static void remove_initial_configuration(const char *datadir, Arena *arena)
{
    static const char *const names[] = {"postgresql.conf", "pg_hba.conf", "pg_ident.conf"};

    for (size_t i = 0; i < lengthof(names); i++)
        unlink(path_join(arena, datadir, names[i]));
}

/* initdb's own hint is to empty the directory, which may hold the old cluster. */
static bool is_vacant(const char *directory, Error *error)
{
    return directory == NULL || file_check_vacant(directory, error) ||
           error_hint(error, "Name a directory that does not exist yet.");
}

static bool create(const UpgradeOptions *options, const Identity *identity, bool copies,
                   Arena *arena, Error *error)
{
    Args command = {0};
    Buf output = {0};

    build_command(options, identity, arena, &command);

    bool ok = is_vacant(options->new.datadir, error) && is_vacant(options->waldir, error) &&
              capture_detached(command.items, false, &output, error) &&
              access_rules_admit_owner(options->new.datadir, identity->superuser, error) &&
              identity_complete(identity, &options->new, options->major, error);
    if (ok && copies && !text_is(options->new.directory, options->new.datadir))
        remove_initial_configuration(options->new.datadir, arena);
    if (ok)
        log_line("created the new cluster in \"%s\"%s", options->new.datadir,
                 copies ? "" : ", with initdb's settings");
    if (ok && !copies && text_is(options->new.directory, options->new.datadir))
        log_line(
            "no client but the cluster's owner gets in until you add rules to its pg_hba.conf");
    args_free(&command);
    buf_free(&output);
    return ok;
}

static bool is_link(const char *path)
{
    struct stat status;

    return lstat(path, &status) == 0 && S_ISLNK(status.st_mode);
}

/* initdb creates the directories that are missing, however many they are. */
static const char *resolve_future(Arena *arena, const char *path)
{
    Span rest = span_of(path_absolute(arena, path));
    const char *real = "/";
    Span part;

    while (span_split(&rest, '/', &part)) {
        const char *next = path_from(arena, real, arena_strndup(arena, part.start, part.length));

        real = path_resolve(arena, next);
        real = real ? real : next;
    }
    return real;
}

/* What lies in the old cluster's directories is removed with them. */
static bool is_outside_old(const UpgradeOptions *options, const char *option, const char *path,
                           Arena *arena, Error *error)
{
    const char *const places[] = {options->old.datadir,
                                  datadir_of_wal(arena, options->old.datadir)};
    const char *real = resolve_future(arena, path);

    for (size_t i = 0; i < lengthof(places); i++) {
        const char *place = path_resolve(arena, places[i]);

        if (place != NULL && path_below(real, place) != NULL) {
            error_set(error, "%s names a place in the old cluster's directory \"%s\"", option,
                      place);
            return error_hint(
                error,
                "Name a new directory outside it. If that directory is a mount point, see that the new one is on persistent storage too.");
        }
    }
    return true;
}

static void warn_of_wal(const UpgradeOptions *options, Arena *arena, Report *report)
{
    const char *old = datadir_of_wal(arena, options->old.datadir);
    const char *new = datadir_of_wal(arena, options->new.datadir);
    Error warning = {0};

    if (options->waldir != NULL &&
        !text_is(path_resolve(arena, new), path_resolve(arena, options->waldir)))
        error_set(&warning, "--waldir has no effect, since the new cluster exists already");
    else if (is_link(old) && !is_link(new))
        error_set(&warning,
                  "the new cluster has pg_wal in its data directory, and the old one in \"%s\"",
                  path_resolve(arena, old));
    else
        return;
    error_hint(&warning,
               "While the new server is stopped, its pg_wal can be moved and replaced by a "
               "symbolic link. --waldir does that for a cluster that --initdb creates.");
    report_warn(report, NULL, &warning);
    error_clear(&warning);
}

static bool configure(const RunContext *context, Configuring configuring, const Identity *identity)
{
    ConfigCopy copy = {.old = &context->options->old,
                       .new = &context->options->new,
                       .identity = identity,
                       .private_directory = context->run_directory,
                       .report = context->report};

    if (configuring == CONFIGURE_COPY)
        return config_copy(&copy, context->error);
    return configuring == CONFIGURE_NOTHING ||
           (config_carry(&copy, context->error) &&
            access_rules_compare(copy.old, copy.new, copy.report, context->error));
}

static bool provide(RunContext *context, Configuring configuring, Identity *identity)
{
    const UpgradeOptions *options = context->options;
    bool exists = file_exists_in(options->new.datadir, "PG_VERSION");
    double start = report_now(context->report);
    Arena *arena = &context->report->arena;
    Error *error = context->error;

    /* A copied configuration may have a mistake, so the new cluster is read only if it gets none.
     */
    const Cluster *source =
        exists && configuring == CONFIGURE_NOTHING ? &options->new : &options->old;

    if ((exists && !is_unused(&options->new, error)) ||
        !is_outside_old(options, "-D", options->new.datadir, arena, error) ||
        !cluster_recover(source, error) ||
        !identity_read(identity, source, options->major, arena, error))
        return false;
    if (exists)
        log_line("\"%s\" already holds an unused cluster, which is kept%s", options->new.datadir,
                 configuring == CONFIGURE_NOTHING ? " as it is" : "");
    else if ((options->waldir &&
              !is_outside_old(options, "--waldir", options->waldir, arena, error)) ||
             !create(options, identity, configuring == CONFIGURE_COPY, arena, error))
        return false;
    warn_of_wal(options, arena, context->report);
    if (!configure(context, configuring, identity))
        return false;
    if (!exists || configuring == CONFIGURE_COPY)
        report_add_phase(context->report, "initdb", start);
    return true;
}

RunResult new_cluster_provide(const UpgradeOptions *options, Configuring configuring,
                              Report *report, const char **superuser, Error *error)
{
    RunContext context = {.options = options, .report = report, .error = error};
    Identity identity;

    if (run_context_open(&context) && provide(&context, configuring, &identity))
        *superuser = identity.superuser;
    return run_context_close(&context);
}

bool new_cluster_compare(const UpgradeOptions *options, const Cluster *old, Error *error)
{
    Arena arena = {0};
    Error unreadable = {0};
    Identity wanted;
    Identity found;
    Args command = {0};
    Buf text = {0};

    if (is_unused(&options->new, &unreadable) &&
        identity_read(&wanted, old, options->major, &arena, &unreadable) &&
        identity_read(&found, &options->new, options->major, &arena, &unreadable))
        identity_compare(&wanted, &found, options->major, &arena, &text);

    bool same = text.length == 0;
    if (!same) {
        error_set(error, "the new cluster does not match the old one");
        error_detail(error, "%s", text.data);
        buf_truncate(&text, 0);
        build_command(options, &wanted, &arena, &command);
        vec_each (word, &command) {
            buf_separate(&text, " ");
            quote_shell(&text, *word);
        }
        advice_after_mismatch(&options->old, &options->new,
                              identity_is_uniform(&wanted, options->major) ? text.data : NULL,
                              error);
    }
    args_free(&command);
    buf_free(&text);
    error_clear(&unreadable);
    arena_free(&arena);
    return same;
}

/*
 * Reading a stopped cluster means starting it.  So the old one is read only if the control files
 * differ, if its server runs, or if pg_upgrade has started it in this run anyway.
 */
void new_cluster_diagnose(const RunContext *context)
{
    const UpgradeOptions *options = context->options;
    Control old = {0};
    Control new = {0};
    Error unreadable = {0};

    if (context->status <= 128 && run_context_log_directory(context, &old.arena) != NULL &&
        control_read(&old, options->old.bindir, options->old.datadir, &unreadable) &&
        control_read(&new, options->new.bindir, options->new.datadir, &unreadable) &&
        (old.data_checksums != new.data_checksums ||
         old.wal_segment_bytes != new.wal_segment_bytes || !old.shut_down ||
         run_context_has_started_old(context)))
        (void)!new_cluster_compare(options, &options->old, context->error);
    error_clear(&unreadable);
    control_free(&old);
    control_free(&new);
}
