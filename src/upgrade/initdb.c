#include "upgrade/initdb.h"

#include <pwd.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/log.h"
#include "base/quote.h"
#include "cluster/control.h"
#include "cluster/identity.h"
#include "io/process.h"

static void build_command(const RunContext *context, const Identity *identity, Arena *arena,
                          Args *out)
{
    args_add_all(out, (char *[]){path_join(arena, context->new.bindir, "initdb"), "-D",
                                 (char *)context->new.datadir, NULL});
    identity_initdb_options(identity, context->major, out);

    struct stat status;
    if (stat(context->old.datadir, &status) == 0 && (status.st_mode & S_IRGRP))
        args_add(out, "--allow-group-access");
}

/* -D may be production's by mistake, which must be neither started nor said to need emptying. */
static bool is_unused(const Cluster *cluster, Error *error)
{
    Control control = {0};
    bool ok = control_read(&control, cluster->bindir, cluster->datadir, error);

    if (ok && !control_is_pristine(&control)) {
        error_set(error, "\"%s\" holds a cluster that has been used", cluster->datadir);
        ok = error_hint(
            error,
            "Touch nothing in it: it may be the live one. To upgrade into a new cluster, name another directory with -D.");
    }
    control_free(&control);
    return ok;
}

static bool create(RunContext *context, const Identity *identity, Error *error)
{
    const struct passwd *account = getpwuid(geteuid());
    bool peer = account != NULL && text_is(account->pw_name, identity->superuser);
    Args command = {0};
    Buf output = {0};

    /* pg_upgrade must get in without a password, but nobody over the network. */
    build_command(context, identity, &context->arena, &command);
    args_add(&command, peer ? "--auth-local=peer" : "--auth-local=trust");
    args_add(&command, "--auth-host=scram-sha-256");

    bool ok = process_capture_detached(command.items, false, &output, error);
    if (ok)
        log_line("created the new cluster in \"%s\", with initdb's configuration files",
                 context->new.datadir);
    if (ok && !peer)
        log_line(
            "warning: the new cluster trusts every local connection until you replace its pg_hba.conf");
    args_free(&command);
    buf_free(&output);
    return ok;
}

bool initdb_provide(RunContext *context, Report *report, Error *error)
{
    double start = report_now(report);
    Identity identity;

    if (file_exists_in(context->new.datadir, "PG_VERSION")) {
        if (!is_unused(&context->new, error) ||
            !identity_read(&identity, &context->new, context->major, &context->arena, error))
            return false;
        log_line("\"%s\" already holds a cluster, which is used as it is", context->new.datadir);
    } else {
        if (!identity_read(&identity, &context->old, context->major, &context->arena, error) ||
            !create(context, &identity, error))
            return false;
        report_add_phase(report, "initdb", start);
    }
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
    struct stat options;

    if (run_context_log_directory(context, &old.arena) != NULL &&
        control_read(&old, context->old.bindir, context->old.datadir, &unreadable) &&
        control_read(&new, context->new.bindir, context->new.datadir, &unreadable) &&
        (old.data_checksums != new.data_checksums ||
         old.wal_segment_bytes != new.wal_segment_bytes || !old.shut_down ||
         (stat(path_join(&old.arena, old.datadir, "postmaster.opts"), &options) == 0 &&
          options.st_mtime >= context->started)))
        (void)!initdb_check(context, &context->old, error);
    error_clear(&unreadable);
    control_free(&old);
    control_free(&new);
}
