#include "standby/standby_proof.h"

#include "base/file.h"
#include "base/log.h"
#include "base/path.h"
#include "cluster/bindir.h"
#include "cluster/control.h"
#include "io/capture.h"
#include "io/process.h"
#include "io/server_log.h"
#include "server/postmaster.h"
#include "state/record.h"

#define REBUILD                                                                                    \
    "To rebuild it, run the new version's pg_basebackup from the new primary into an empty directory."

/* A record that runs over the end of a WAL page has the next page's header in it. */
#define WAL_PAGE 8192
#define LONGEST_PAGE_HEADER 40

/*
 * A standby that has followed the old primary after a restart has the same last checkpoint for some
 * minutes.  But each page that it has changed since has moved its minimum recovery point.
 */
static bool has_gone_further(const Control *control)
{
    uint64_t checkpoint = control_position(control, CONTROL_CHECKPOINT);
    bool crosses = checkpoint % WAL_PAGE + CONTROL_CHECKPOINT_BYTES > WAL_PAGE;

    return control_position(control, CONTROL_RECOVERY_POINT) >
           checkpoint + CONTROL_CHECKPOINT_BYTES + (crosses ? LONGEST_PAGE_HEADER : 0);
}

static bool compare_cluster(Control *control, const KitManifest *kit, Error *error)
{
    const char *system = control_value(control, CONTROL_SYSTEM, &control->arena);

    if (!text_is(system, kit->old_system)) {
        error_set(error, "the standby belongs to another cluster than the kit");
        error_detail(error, "Its system identifier is %s, and the old primary's was %s.", system,
                     kit->old_system);
        return error_hint(error, "See that -d and --kit are the right ones. " REBUILD);
    }
    if (text_is(kit->old_checksums, "on") && !control->data_checksums) {
        error_set(error, "the standby has no data checksums, and the primary has");
        return error_hint(error, "Run the old version's pg_checksums --enable on the standby, and "
                                 "then this command again.");
    }
    return true;
}

static void compare_files(const Cluster *old, Control *control, const KitManifest *kit,
                          Error *error)
{
    const char *checkpoint = control_value(control, CONTROL_CHECKPOINT, &control->arena);
    const char *timeline = control_value(control, CONTROL_TIMELINE, &control->arena);

    if (postmaster_is_running(old->datadir)) {
        standby_proof_refuse_running(old, error);
    } else if (!control->standby) {
        error_set(error, "the cluster in \"%s\" is not a standby that was shut down cleanly",
                  old->datadir);
        error_hint(error,
                   "If it has crashed, start it and stop it in fast mode. One that was promoted "
                   "cannot follow the new primary, and may have commits of its own. " REBUILD);
    } else if (!text_is(checkpoint, kit->old_checkpoint) || !text_is(timeline, kit->old_timeline)) {
        error_set(error, "the standby has not stopped at the old primary's last checkpoint");
        error_detail(error,
                     "Its own is at %s on timeline %s, and the primary's was at %s on timeline %s.",
                     checkpoint, timeline, kit->old_checkpoint, kit->old_timeline);
        error_hint(error,
                   "If its own is the later one, the kit may be of an earlier attempt. Otherwise "
                   "start it, let it replay what it has received, and stop it again. " REBUILD);
    } else if (has_gone_further(control)) {
        error_set(error, "the standby has replayed more than the old primary's last checkpoint");
        error_hint(error, "See that the kit is of the latest upgrade. " REBUILD);
    }
}

bool standby_proof_refuse_running(const Cluster *old, Error *error)
{
    error_set(error, "the server in \"%s\" is running", old->datadir);
    return error_hint(error, "If it is the standby, stop it in fast mode, and run this command "
                             "again. --restart does that by itself.");
}

bool standby_proof_of_cluster(const Cluster *old, const KitManifest *kit, Error *error)
{
    Control control = {0};
    bool ok = control_read(&control, old->bindir, old->datadir, error) &&
              compare_cluster(&control, kit, error);

    control_free(&control);
    return ok;
}

bool standby_proof_of_files(const Cluster *old, const KitManifest *kit, Error *error)
{
    Control control = {0};

    if (control_read(&control, old->bindir, old->datadir, error) &&
        compare_cluster(&control, kit, error))
        compare_files(old, &control, kit, error);
    control_free(&control);
    return !error_is_set(error);
}

/* The minor versions of one major read each other's files and WAL. */
bool standby_proof_of_version(const Cluster *new, const KitManifest *kit, Error *error)
{
    Arena arena = {0};
    const char *version = bindir_version(&arena, new->bindir);
    bool ok = major_parse(version) != 0 && major_parse(version) == major_parse(kit->new_version);

    if (!ok) {
        error_set(error, "the programs in \"%s\" are not of the new primary's version, %s",
                  new->bindir, kit->new_version);
        error_hint(error, "Install that version, and name its bin directory with -B.");
    } else if (!text_is(version, kit->new_version)) {
        log_line("warning: the new programs are of version %s, and the primary's were of %s",
                 version, kit->new_version);
    }
    arena_free(&arena);
    return ok;
}

/* To show this parameter the server reads the control file, and refuses one of another build. */
bool standby_proof_of_build(const Cluster *new, const char *private_directory, Error *error)
{
    Arena arena = {0};
    char *directory = path_join(&arena, private_directory, "control");
    Buf output = {0};
    bool ok = file_make_directories(path_join(&arena, directory, "global"), 0700, error) &&
              file_copy(path_join(&arena, new->datadir, "PG_VERSION"),
                        path_join(&arena, directory, "PG_VERSION"), error) &&
              file_copy(path_join(&arena, new->datadir, CONTROL_FILE_UNFINISHED),
                        path_join(&arena, directory, CONTROL_FILE), error);

    if (ok && !capture_program((char *[]){path_join(&arena, new->bindir, "postgres"), "-C",
                                          "data_checksums", "-D", directory, "-c",
                                          "config_file=/dev/null", NULL},
                               NULL, &output, error)) {
        server_log_explain(buf_span(&output), error);
        error_prefix(error, "the new programs do not match the primary's: ");
        ok = error_hint(error, "Install the same build as there.");
    }
    buf_free(&output);
    arena_free(&arena);
    return ok;
}
