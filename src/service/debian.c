#include "service/debian.h"

#include <errno.h>
#include <grp.h>
#include <inttypes.h>
#include <pwd.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/path.h"
#include "cluster/datadir.h"
#include "config/config_store.h"
#include "server/postmaster.h"

#define PROGRAMS "/usr/lib/postgresql"
#define ROOT_VARIABLE "PG_CLUSTER_CONF_ROOT"
#define NAME_CHARACTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_-."

#define START_FILE "start.conf"
#define EARLIER_START_FILE "start.conf.pg_hoist"
#define MANUAL "# pg_hoist has set this, so that only one cluster starts on the port.\nmanual\n"

#define PARKING_FILE "conf.d/zz_pg_hoist.conf"
#define PARKING "# pg_hoist removes this file when this cluster takes over the old one's port.\n"

static void describe(Debian *debian, DebianCluster *cluster, const char *version)
{
    const char *root = getenv(ROOT_VARIABLE);

    cluster->version = arena_strdup(&debian->arena, version);
    cluster->bindir = arena_format(&debian->arena, PROGRAMS "/%s/bin", version);
    cluster->directory =
        arena_format(&debian->arena, "%s/%s/%s", text_is_empty(root) ? "/etc/postgresql" : root,
                     version, debian->name);
}

static bool is_registered(const DebianCluster *cluster)
{
    return file_exists_in(cluster->directory, "postgresql.conf");
}

static bool find_old(Debian *debian, const char *text, Error *error)
{
    size_t digits = strspn(text, "0123456789.");

    debian->name = text + digits + (text[digits] != '\0');
    if (digits == 0 || text[digits] != '/' || strchr("-.", debian->name[0]) != NULL ||
        debian->name[strspn(debian->name, NAME_CHARACTERS)] != '\0') {
        error_set(error, "invalid value \"%s\" for --cluster", text);
        return error_hint(error, "Give the old cluster's version and name, such as 15/main.");
    }
    describe(debian, &debian->old, arena_strndup(&debian->arena, text, digits));
    if (is_registered(&debian->old))
        return true;
    error_set(error, "there is no cluster %s", text);
    return error_hint(error, "pg_lsclusters lists the clusters.");
}

static Major newest_major(Debian *debian, bool registered)
{
    Major newest = 0;
    Args versions = {0};

    (void)!file_list(PROGRAMS, &versions);
    vec_each (version, &versions) {
        DebianCluster cluster = {0};

        describe(debian, &cluster, *version);
        if (file_exists_in(cluster.bindir, "postgres") && (!registered || is_registered(&cluster)))
            newest = MAX_OF(newest, major_parse(*version));
    }
    args_free(&versions);
    return newest;
}

/* -B is not asked for its version, since this may still be root. */
static bool find_new(Debian *debian, DebianRequest request, Error *error)
{
    Arena *arena = &debian->arena;
    Major old = major_parse(debian->old.version);
    Major new = request.prefers_existing ? newest_major(debian, true) : 0;

    if (new <= old)
        new = newest_major(debian, false);
    if (request.new_bindir != NULL) {
        const char *version =
            path_below(path_from(arena, "/", path_absolute(arena, request.new_bindir)), PROGRAMS);

        new = version ? major_parse(version) : 0;
    }
    describe(debian, &debian->new, major_name(new).text);
    if (new == 0 || !file_exists_in(debian->new.bindir, "postgres")) {
        error_set(error, "with --cluster, -B must be the bin directory of an installed version");
        return error_hint(error, "pg_ctlcluster starts only the programs in " PROGRAMS ".");
    }
    if (new > old)
        return true;
    error_set(error, "cluster %s/%s cannot be upgraded to PostgreSQL %s", debian->old.version,
              debian->name, debian->new.version);
    return error_hint(error,
                      "--cluster names the old cluster. Install a later major version for it.");
}

/* pg_createcluster gives the configuration directory to the cluster's owner. */
static bool become_owner(const Debian *debian, Error *error)
{
    struct stat status;

    if (stat(debian->old.directory, &status) != 0)
        return error_file(error, "read directory", debian->old.directory);

    const struct passwd *owner = status.st_uid != 0 ? getpwuid(status.st_uid) : NULL;
    if (owner == NULL) {
        error_set(error, "\"%s\" does not belong to the cluster's owner", debian->old.directory);
        return error_hint(error, "Give the directory to the user who owns the data directory.");
    }
    if (geteuid() != 0)
        return geteuid() == owner->pw_uid ||
               error_set(error, "cluster %s/%s can be worked on only by root and by \"%s\"",
                         debian->old.version, debian->name, owner->pw_name);
    if (setenv("HOME", owner->pw_dir, true) != 0 || setenv("USER", owner->pw_name, true) != 0 ||
        setenv("LOGNAME", owner->pw_name, true) != 0)
        return error_set(error, "out of memory");

    gid_t group = owner->pw_gid;
    return (initgroups(getenv("USER"), group) == 0 && setgid(group) == 0 &&
            setuid(status.st_uid) == 0) ||
           error_set(error, "could not become user \"%s\": %s", getenv("USER"), strerror(errno));
}

/* Links need the old cluster's file system, so the new directory is named after the old one. */
static const char *choose_datadir(Debian *debian)
{
    Arena *arena = &debian->arena;
    const char *old = debian->old.datadir;
    const char *place = strstr(old, arena_format(arena, "/%s/", debian->old.version));

    if (place == NULL)
        return arena_format(arena, "%s/%s-%s", path_directory(arena, old), debian->new.version,
                            debian->name);
    return arena_format(arena, "%.*s/%s%s", (int)(place - old), old, debian->new.version,
                        strchr(place + 1, '/'));
}

static bool read_datadir(Debian *debian, DebianCluster *cluster, Error *error)
{
    cluster->datadir = datadir_find(&debian->arena, cluster->bindir, cluster->directory);
    return cluster->datadir != NULL ||
           (datadir_check_settings(cluster->bindir, cluster->directory, "", error) &&
            error_set(error, "\"%s\" names no data directory", cluster->directory));
}

/* pg_dropcluster removes a cluster's directories with all that is in them. */
static bool check_datadir(Debian *debian, Error *error)
{
    const char *const places[] = {debian->old.datadir, debian->old.directory,
                                  debian->new.directory};

    for (size_t i = 0; i < lengthof(places); i++) {
        if (path_below(debian->new.datadir, places[i]) != NULL) {
            error_set(error, "the new data directory cannot be in \"%s\"", places[i]);
            return error_hint(error, "With --cluster, -D names an empty directory for the new "
                                     "cluster's data, and may be left out.");
        }
    }
    return true;
}

static bool find_datadirs(Debian *debian, const char *wanted, Error *error)
{
    DebianCluster *new = &debian->new;

    if (!read_datadir(debian, &debian->old, error))
        return false;
    if (!is_registered(new)) {
        new->datadir = wanted ? wanted : choose_datadir(debian);
        return check_datadir(debian, error);
    }
    if (!read_datadir(debian, new, error))
        return false;
    if (wanted == NULL || text_is(wanted, new->datadir))
        return true;
    error_set(error, "cluster %s/%s has its data directory in \"%s\" already", new->version,
              debian->name, new->datadir);
    return error_hint(error, "Leave out -D.");
}

static bool start_helper(Debian *debian, Error *error)
{
    debian->helper = (DebianHelper){.name = debian->name,
                                    .old_version = debian->old.version,
                                    .new_version = debian->new.version};
    return debian_helper_start(&debian->helper, error);
}

bool debian_open(Debian *debian, DebianRequest request, Error *error)
{
    Arena *arena = &debian->arena;

    /* Debian's client programs read a cluster's configuration as any user. */
    umask(022);
    return find_old(debian, request.cluster, error) && find_new(debian, request, error) &&
           start_helper(debian, error) && become_owner(debian, error) &&
           find_datadirs(debian,
                         request.new_datadir
                             ? path_from(arena, "/", path_absolute(arena, request.new_datadir))
                             : NULL,
                         error);
}

static bool copy_file(Debian *debian, const char *from, const char *name, const char *to,
                      Error *error)
{
    const char *source = path_join(&debian->arena, from, name);
    Buf text = {0};
    bool ok = file_read(source, &text)
                  ? file_replace_durably(to, buf_span(&text), file_mode(source), error)
                  : errno == ENOENT || error_file(error, "read file", source);

    buf_free(&text);
    return ok;
}

static bool set_manual(Debian *debian, const DebianCluster *cluster, Error *error)
{
    return file_replace_durably(path_join(&debian->arena, cluster->directory, START_FILE),
                                span_of(MANUAL), 0644, error);
}

/* As root it would follow symbolic links in a directory that the owner can change meanwhile. */
static bool run_pg_createcluster(const Debian *debian, Error *error)
{
    Buf output = {0};
    bool ok =
        capture_detached((char *[]){"/usr/bin/pg_createcluster", "--no-status", "--start-conf",
                                    "manual", "--datadir", (char *)debian->new.datadir,
                                    (char *)debian->new.version, (char *)debian->name, NULL},
                         false, &output, error) ||
        error_hint(
            error,
            "If the cluster's owner may not create clusters, create the new one as root with "
            "pg_createcluster --user, leave it stopped, and run this command again.");

    buf_free(&output);
    return ok;
}

/*
 * pg_createcluster takes these files for a cluster, and then runs no initdb, which would not match
 * the old cluster.  It removes the directory if it fails, so that must hold nothing else.
 */
static bool create(Debian *debian, Error *error)
{
    static const char *const empty[] = {"postgresql.conf", "pg_hba.conf", "pg_ident.conf"};
    static const char *const inherited[] = {"environment", "pg_ctl.conf"};
    Arena *arena = &debian->arena;
    const DebianCluster *new = &debian->new;
    bool ok = file_make_directories(path_directory(arena, new->datadir), 0755, error) &&
              file_make_directories(new->datadir, 0700, error) &&
              file_check_vacant(new->datadir, error);

    if (!ok)
        return error_hint(error, "Name an empty data directory for the new cluster with -D.");
    for (size_t i = 0; i < lengthof(empty); i++)
        ok = ok && file_replace_in(new->datadir, empty[i], span_of(""), 0600, error);
    ok = ok &&
         file_replace_in(new->datadir, "PG_VERSION",
                         span_of(arena_format(arena, "%s\n", new->version)), 0600, error) &&
         run_pg_createcluster(debian, error);
    for (size_t i = 0; i < lengthof(empty); i++)
        unlink(path_join(arena, new->datadir, empty[i]));
    for (size_t i = 0; i < lengthof(inherited); i++)
        ok = ok && copy_file(debian, debian->old.directory, inherited[i],
                             path_join(arena, new->directory, inherited[i]), error);
    unlink(path_join(arena, new->datadir, "PG_VERSION"));
    return ok;
}

/* The third column of pg_lsclusters is the port. */
static bool find_free_port(Debian *debian, char **port, Error *error)
{
    uint64_t highest = 0;
    Buf clusters = {0};
    bool ok = capture_program((char *[]){"/usr/bin/pg_lsclusters", "--no-header", NULL}, NULL,
                              &clusters, error);

    for (Span rest = buf_span(&clusters), line; span_split(&rest, '\n', &line);) {
        uint64_t number = 0;
        Span word = {0};

        for (int column = 0; column < 3 && span_split(&line, ' ', &word);)
            column += word.length > 0;
        if (span_to_uint(word, UINT16_MAX - 1, &number))
            highest = MAX_OF(highest, number);
    }
    *port = arena_format(&debian->arena, "%" PRIu64, highest + 1);
    buf_free(&clusters);
    return ok;
}

/*
 * Of two clusters on one port, pg_wrapper takes the later version, and would run its pg_dump on the
 * old server.  The port has a file of its own, so that the copied ones do not seem edited.
 */
static void park_new(Debian *debian)
{
    Arena *arena = &debian->arena;
    Error ignored = {0};
    char *port;

    if (is_registered(&debian->new) && find_free_port(debian, &port, &ignored))
        (void)!file_replace_in(debian->new.directory, PARKING_FILE,
                               span_of(arena_format(arena, PARKING "port = %s\n", port)), 0644,
                               &ignored);
    error_clear(&ignored);
}

static bool unpark_new(Debian *debian, Error *error)
{
    const char *path = path_join(&debian->arena, debian->new.directory, PARKING_FILE);

    return unlink(path) == 0 || errno == ENOENT || error_file(error, "remove file", path);
}

bool debian_register(Debian *debian, Error *error)
{
    const DebianCluster *new = &debian->new;

    /* pg_dropcluster leaves the list of copied files, which would make new ones seem edited. */
    if (!is_registered(new) ||
        (file_exists_in(new->datadir, "global") && !config_store_is_present(new->datadir)))
        config_store_forget(new->directory);
    debian->waiting = true;
    if (!is_registered(new))
        return unpark_new(debian, error) && create(debian, error);

    /* A run that was killed in create() has left this. */
    if (!file_exists_in(new->datadir, "global") && !file_exists_in(new->datadir, "base"))
        unlink(path_join(&debian->arena, new->datadir, "PG_VERSION"));
    return debian_hand_back(debian, error) && unpark_new(debian, error) &&
           set_manual(debian, new, error);
}

bool debian_stop_old(Debian *debian, CaptureTick tick, Error *error)
{
    if (debian_helper_run(&debian->helper, DEBIAN_STOP_OLD, tick, NULL, error))
        return true;

    /* pg_ctlcluster gives up after a minute, and a large checkpoint may take longer. */
    if (!postmaster_is_stopping(debian->old.datadir))
        return false;
    error_clear(error);
    return true;
}

bool debian_start(Debian *debian, const DebianCluster *cluster, Error *error)
{
    return debian_helper_run(&debian->helper,
                             cluster == &debian->old ? DEBIAN_START_OLD : DEBIAN_START_NEW,
                             (CaptureTick){0}, cluster->datadir, error);
}

/* In this order, a boot never starts both.  A cluster without the file starts at boot. */
bool debian_hand_over(Debian *debian, Error *error)
{
    Arena *arena = &debian->arena;
    const char *old = debian->old.directory;
    const char *earlier = path_join(arena, old, EARLIER_START_FILE);
    Buf start = {0};

    /* After debian_conclude(), the old cluster's file no longer says what the operator wants. */
    bool concluded = !file_exists(earlier) && file_read_in(old, START_FILE, &start) &&
                     text_is(start.data, MANUAL);

    buf_free(&start);
    debian->waiting = false;
    if (concluded)
        return unpark_new(debian, error);
    return unpark_new(debian, error) &&
           (file_exists(earlier) ||
            (file_exists_in(old, START_FILE)
                 ? copy_file(debian, old, START_FILE, earlier, error)
                 : file_replace_durably(earlier, span_of("auto\n"), 0644, error))) &&
           set_manual(debian, &debian->old, error) &&
           copy_file(debian, old, EARLIER_START_FILE,
                     path_join(arena, debian->new.directory, START_FILE), error);
}

bool debian_hand_back(Debian *debian, Error *error)
{
    Arena *arena = &debian->arena;
    const char *earlier = path_join(arena, debian->old.directory, EARLIER_START_FILE);

    debian->waiting = true;
    return !file_exists(earlier) ||
           ((!is_registered(&debian->new) || set_manual(debian, &debian->new, error)) &&
            file_rename_durably(earlier, path_join(arena, debian->old.directory, START_FILE),
                                error));
}

static bool uses_systemd(void)
{
    return file_exists("/run/systemd/system") && getenv(ROOT_VARIABLE) == NULL;
}

bool debian_bypasses_systemd(const Debian *debian)
{
    return uses_systemd() && !debian->helper.privileged;
}

bool debian_conclude(Debian *debian, Error *error)
{
    Buf output = {0};
    char *port;

    unlink(path_join(&debian->arena, debian->old.directory, EARLIER_START_FILE));

    bool ok = (!uses_systemd() || !debian->helper.privileged ||
               debian_helper_run(&debian->helper, DEBIAN_RELOAD_SYSTEMD, (CaptureTick){0}, NULL,
                                 error)) &&
              find_free_port(debian, &port, error) &&
              capture_program((char *[]){"/usr/bin/pg_conftool", (char *)debian->old.version,
                                         (char *)debian->name, "set", "port", port, NULL},
                              NULL, &output, error) &&
              (text_is(datadir_setting(&debian->arena, debian->old.bindir, debian->old.directory,
                                       "", "port"),
                       port) ||
               error_set(error, "another file overrides the port in \"%s/postgresql.conf\"",
                         debian->old.directory));
    buf_free(&output);
    return ok;
}

void debian_close(Debian *debian)
{
    debian_helper_stop(&debian->helper);

    /* An upgraded cluster that may yet be started by hand needs the port. */
    if (debian->waiting && (postmaster_is_running(debian->old.datadir) ||
                            !file_exists_in(debian->new.datadir, "global")))
        park_new(debian);
    arena_free(&debian->arena);
}
