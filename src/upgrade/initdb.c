#include "upgrade/initdb.h"

#include <sys/stat.h>

#include "base/file.h"
#include "base/log.h"
#include "base/path.h"
#include "base/quote.h"
#include "cluster/control.h"
#include "cluster/datadir.h"
#include "config/access_rules.h"
#include "config/config_carry.h"
#include "config/identity.h"
#include "io/capture.h"
#include "io/process.h"

static void build_command(const RunContext *context, const Identity *identity, Arena *arena,
                          Args *out)
{
    args_add_all(out, (char *[]){path_join(arena, context->new.bindir, "initdb"), "-D",
                                 (char *)context->new.datadir, "--auth=reject", NULL});
    identity_initdb_options(identity, context->major, out);
    if (context->waldir != NULL)
        args_add(out, arena_format(arena, "--waldir=%s", context->waldir));
    if (file_mode(context->old.datadir) & S_IRGRP)
        args_add(out, "--allow-group-access");
}

/* -D may be production's by mistake, which must be neither started nor said to need emptying. */
static bool is_unused(const Cluster *cluster, Error *error)
{
    Control control = {0};
    Error unreadable = {0};
    Record record;
    bool ok = control_read(&control, cluster->bindir, cluster->datadir, error);

    if (ok && record_read(&record, cluster->datadir, &control.arena, &unreadable) &&
        record.step >= RECORD_ACCEPTED && record.step < RECORD_UPGRADED) {
        error_set(error,
                  "\"%s\" holds a cluster that has been used, by an upgrade that did not finish",
                  cluster->datadir);
        ok = error_hint(error, "\"pg_hoist status\" with the same -b, -B, -d and -D says whether "
                               "\"pg_hoist rollback\" can set it aside.");
    } else if (ok && !control_is_pristine(&control)) {
        error_set(error, "\"%s\" holds a cluster that has been used", cluster->datadir);
        ok = error_hint(
            error,
            "Touch nothing in it: it may be the live one. To upgrade into a new cluster, name another directory with -D.");
    }
    error_clear(&unreadable);
    control_free(&control);
    return ok;
}

static bool create(RunContext *context, const Identity *identity, Error *error)
{
    Args command = {0};
    Buf output = {0};

    build_command(context, identity, &context->arena, &command);

    bool ok = capture_detached(command.items, false, &output, error) &&
              access_rules_admit_owner(context->new.datadir, identity->superuser, error) &&
              identity_complete(identity, &context->new, context->major, error);
    if (ok)
        log_line("created the new cluster in \"%s\"%s", context->new.datadir,
                 context->copy_config ? "" : ", with initdb's settings");
    if (ok && !context->copy_config && text_is(context->new.directory, context->new.datadir))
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

/* What lies in the old cluster's directories is removed with them. */
static bool check_waldir(RunContext *context, Error *error)
{
    Arena *arena = &context->arena;
    const char *const places[] = {context->old.datadir,
                                  datadir_of_wal(arena, context->old.datadir)};
    const char *parent = path_resolve(arena, path_directory(arena, context->waldir));
    const char *real = path_resolve(arena, context->waldir);

    real = real     ? real
           : parent ? path_join(arena, parent, path_name(context->waldir))
                    : context->waldir;
    for (size_t i = 0; i < lengthof(places); i++) {
        const char *place = path_resolve(arena, places[i]);

        if (place != NULL && path_below(real, place) != NULL) {
            error_set(error, "--waldir names a place in the old cluster's directory \"%s\"", place);
            return error_hint(error, "Name a new directory beside it.");
        }
    }
    return true;
}

static void warn_of_wal(RunContext *context, Report *report)
{
    Arena *arena = &context->arena;
    const char *old = datadir_of_wal(arena, context->old.datadir);
    const char *new = datadir_of_wal(arena, context->new.datadir);
    Error warning = {0};

    if (context->waldir != NULL &&
        !text_is(path_resolve(arena, new), path_resolve(arena, context->waldir)))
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

/* A cutover opens the new server to the clients, so a configuration of its own must do for them. */
static bool configure(RunContext *context, const Identity *identity, Report *report, Error *error)
{
    ConfigCopy copy = {&context->old,          &context->new, identity,
                       context->run_directory, report,        false};

    if (context->copy_config)
        return config_copy(&copy, error);
    return !context->supervised ||
           (config_carry(&copy, error) && access_rules_compare(copy.old, copy.new, report, error));
}

static bool read_old(RunContext *context, Identity *identity, Error *error)
{
    return cluster_recover(&context->old, error) &&
           identity_read(identity, &context->old, context->major, &context->arena, error);
}

/* The new cluster's files may be a copy with a mistake, which the next copy corrects. */
bool initdb_provide(RunContext *context, Report *report, Error *error)
{
    bool exists = file_exists_in(context->new.datadir, "PG_VERSION");
    bool configures = context->copy_config || context->supervised;
    double start = report_now(report);
    Identity identity;

    if (exists && !is_unused(&context->new, error))
        return false;
    if (exists && !configures
            ? !identity_read(&identity, &context->new, context->major, &context->arena, error)
            : !read_old(context, &identity, error))
        return false;
    if (exists)
        log_line("\"%s\" already holds a cluster, which is used%s", context->new.datadir,
                 configures ? "" : " as it is");
    else if ((context->waldir && !check_waldir(context, error)) ||
             !create(context, &identity, error))
        return false;
    warn_of_wal(context, report);
    if (!configure(context, &identity, report, error))
        return false;
    if (!exists || context->copy_config)
        report_add_phase(report, "initdb", start);
    if (context->new.endpoint.user == NULL)
        context->old.endpoint.user = context->new.endpoint.user = identity.superuser;
    return true;
}

bool initdb_check(const RunContext *context, const Cluster *old, Error *error)
{
    Arena arena = {0};
    Error unreadable = {0};
    Identity wanted;
    Identity found;
    Args command = {0};
    Buf text = {0};

    if (is_unused(&context->new, &unreadable) &&
        identity_read(&wanted, old, context->major, &arena, &unreadable) &&
        identity_read(&found, &context->new, context->major, &arena, &unreadable))
        identity_compare(&wanted, &found, context->major, &arena, &text);

    bool same = text.length == 0;
    if (!same) {
        error_set(error, "the new cluster does not match the old one");
        error_detail(error, "%s", text.data);
        buf_truncate(&text, 0);
        build_command(context, &wanted, &arena, &command);
        vec_each (word, &command) {
            buf_separate(&text, " ");
            quote_shell(&text, *word);
        }
        if (run_context_new_holds_other_files(context))
            error_hint(error,
                       "Remove nothing from \"%s\", which holds more than initdb's files. "
                       "Name another directory with -D, and use --initdb.",
                       context->new.datadir);
        else if (!identity_is_uniform(&wanted, context->major))
            error_hint(error, "Keep your configuration files, empty \"%s\", and then use --initdb.",
                       context->new.datadir);
        else
            error_hint(error,
                       "Keep your configuration files, empty \"%s\", and then either use "
                       "--initdb or run:\n%s",
                       context->new.datadir, text.data);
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
void initdb_diagnose(const RunContext *context, Error *error)
{
    Control old = {0};
    Control new = {0};
    Error unreadable = {0};

    if (run_context_log_directory(context, &old.arena) != NULL &&
        control_read(&old, context->old.bindir, context->old.datadir, &unreadable) &&
        control_read(&new, context->new.bindir, context->new.datadir, &unreadable) &&
        (old.data_checksums != new.data_checksums ||
         old.wal_segment_bytes != new.wal_segment_bytes || !old.shut_down ||
         run_context_has_started_old(context)))
        (void)!initdb_check(context, &context->old, error);
    error_clear(&unreadable);
    control_free(&old);
    control_free(&new);
}
