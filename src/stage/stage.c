#include "stage/stage.h"

#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/file.h"
#include "base/lines.h"
#include "base/path.h"
#include "base/signals.h"
#include "cluster/bindir.h"
#include "cluster/control.h"
#include "cluster/datadir.h"
#include "stage/checksum.h"
#include "stage/directory.h"

#define OTHER_TEMPLATE                                                                             \
    "the new cluster's initial catalogs, its collations or its settings differ from those that it was made with"

struct StageCheck {
    uv_work_t work;
    Stage *stage;
    const char *directory;
    uint32_t expected;
    bool begun;
    bool queued;
    bool intact; /* written by the thread, and read only once "queued" is false again */
};

static bool fits_build(Stage *stage, const char *new_bindir, bool data_checksums)
{
    Manifest *manifest = &stage->manifest;
    Error *problem = &stage->problem;
    uint32_t checksum;

    if (!text_is(path_resolve(&manifest->arena, new_bindir), manifest->bindir))
        return error_set(problem, "it was made with the programs in \"%s\"", manifest->bindir);
    vec_each (program, &manifest->programs)
        if (!checksum_of_path(program->name, &checksum) || checksum != program->checksum)
            return error_set(problem, "\"%s\" has changed since it was made", program->name);
    if (!checksum_of_path(path_join(&manifest->arena, new_bindir, "pg_dump"), &stage->dumper))
        return error_file(problem, "read pg_dump in", new_bindir);
    return data_checksums == manifest->data_checksums ||
           error_set(problem, "it was made with data checksums %s",
                     manifest->data_checksums ? "on" : "off");
}

static void read_manifest(Stage *stage, const char *new_bindir, bool data_checksums)
{
    Manifest *manifest = &stage->manifest;

    /* Only the first problem is reported. */
    if (!error_is_set(&stage->problem) && manifest_is_used(stage->directory))
        error_set(&stage->problem, "it has already been used by an earlier upgrade");
    if (!error_is_set(&stage->problem) && access(stage->directory, W_OK) != 0)
        error_file(&stage->problem, "write to directory", stage->directory);
    if (error_is_set(&stage->problem) ||
        !manifest_read(manifest, stage->directory, &stage->problem) ||
        !fits_build(stage, new_bindir, data_checksums))
        manifest->databases.count = 0;
    stage->checks = mem_alloc(manifest->databases.count, sizeof(*stage->checks));
    for (size_t i = 0; i < manifest->databases.count; i++)
        stage->checks[i] =
            (struct StageCheck){.stage = stage,
                                .directory = path_join(&manifest->arena, stage->directory,
                                                       manifest->databases.items[i].name),
                                .expected = manifest->databases.items[i].checksum};
}

void stage_open(Stage *stage, const char *directory, const char *new_bindir,
                const char *new_datadir)
{
    Control control = {0};

    *stage = (Stage){
        .directory = directory, .new_datadir = new_datadir, .major = datadir_major(new_datadir)};
    stage->lock = stage_directory_lock(directory, &stage->problem);
    if (stage->lock >= 0)
        (void)!control_read(&control, new_bindir, new_datadir, &stage->problem);
    read_manifest(stage, new_bindir, control.data_checksums);
    control_free(&control);
}

void stage_open_earlier(Stage *stage, const char *directory, const char *new_bindir,
                        const char *scratch_datadir, bool data_checksums, bool locks)
{
    *stage = (Stage){.directory = directory,
                     .new_datadir = scratch_datadir,
                     .major = bindir_major(new_bindir),
                     .copied = true,
                     .lock = -1};
    if (locks)
        stage->lock = stage_directory_lock(directory, &stage->problem);
    read_manifest(stage, new_bindir, data_checksums);
}

void stage_close(Stage *stage)
{
    if (stage->directory != NULL && stage->lock >= 0)
        close(stage->lock);
    free(stage->checks);
    map_free(&stage->principals);
    manifest_free(&stage->manifest);
    error_clear(&stage->problem);
}

static void check_in_thread(uv_work_t *work)
{
    struct StageCheck *check = container_of(work, struct StageCheck, work);
    uint32_t checksum;

    check->intact = checksum_of_path(check->directory, &checksum) && checksum == check->expected;
}

static void on_checked(uv_work_t *work, int status)
{
    struct StageCheck *check = container_of(work, struct StageCheck, work);

    check->queued = false;
    check->stage->checked(check->stage->context);
}

void stage_begin_checks(Stage *stage, uv_loop_t *loop, void (*checked)(void *context),
                        void *context)
{
    stage->checked = checked;
    stage->context = context;
    for (size_t i = 0; i < stage->manifest.databases.count; i++) {
        struct StageCheck *check = &stage->checks[i];

        check->intact |= stage->findings.intact;
        if (!check->begun && !check->intact)
            check->queued = uv_queue_work(loop, &check->work, check_in_thread, on_checked) == 0;
        check->begun = true;
    }
}

void stage_cancel_checks(Stage *stage)
{
    for (size_t i = 0; i < stage->manifest.databases.count; i++)
        if (stage->checks[i].queued)
            uv_cancel((uv_req_t *)&stage->checks[i].work);
}

/* A line of manifest_principals_query without its OID. */
static Span name_key(Span line, Buf *key)
{
    Span sort;
    Span oid;

    buf_truncate(key, 0);
    if (span_split(&line, ' ', &sort) && span_split(&line, ' ', &oid) && line.start != NULL)
        buf_format(key, "%.*s %.*s", SPAN_ARGS(sort), SPAN_ARGS(line));
    return buf_span(key);
}

void stage_read_principals(Stage *stage, const Endpoint *endpoint)
{
    Rows rows = {0};
    Buf key = {0};

    if (error_is_set(&stage->problem))
        return;
    if (query_one(endpoint, "template1", manifest_principals_query, &rows, &stage->problem))
        for (size_t i = 0; i < rows.count; i++) {
            *map_slot(&stage->principals, span_of(rows_text(&rows, i, 0))) = 1;
            *map_slot(&stage->principals, name_key(span_of(rows_text(&rows, i, 0)), &key)) = 1;
        }
    if (query_one(endpoint, "template1", manifest_template_query, &rows, &stage->problem) &&
        !text_is(rows_text(&rows, 0, 0), stage->manifest.template))
        error_set(&stage->problem, OTHER_TEMPLATE);
    rows_free(&rows);
    buf_free(&key);
}

/*
 * initdb never connects to template0, and comments on it once it is complete.  So a row that is
 * newer than that comment is the operator's.  A row that has been deleted changes the manifest's
 * hash.
 */
void stage_compare_template0(Stage *stage, const Cluster *new)
{
    static const char *const catalogs[] = {"attribute",
                                           "cast",
                                           "class",
                                           "collation",
                                           "default_acl",
                                           "depend",
                                           "description",
                                           "event_trigger",
                                           "extension",
                                           "language",
                                           "largeobject_metadata",
                                           "namespace",
                                           "operator",
                                           "proc",
                                           "publication",
                                           "seclabel",
                                           "ts_config",
                                           "ts_config_map",
                                           "ts_dict",
                                           "type"};
    Rows rows = {0};
    Buf sql = {0};

    if (error_is_set(&stage->problem))
        return;
    buf_format(&sql,
               "SELECT (%s), min(age(xmin)) >= (SELECT max(age(s.xmin)) FROM pg_shdescription s"
               " JOIN pg_database d ON d.oid = objoid WHERE datname = 'template0') FROM (",
               manifest_template_query);
    for (size_t i = 0; i < lengthof(catalogs); i++)
        buf_format(&sql, "%sSELECT xmin FROM pg_%s", i > 0 ? " UNION ALL " : "", catalogs[i]);
    buf_add_text(&sql, ") r");
    if (cluster_query(new, "template0", sql.data, &rows, &stage->problem) &&
        !(text_is(rows_text(&rows, 0, 0), stage->manifest.template) &&
          text_is(rows_text(&rows, 0, 1), "t")))
        error_set(&stage->problem, OTHER_TEMPLATE);
    rows_free(&rows);
    buf_free(&sql);
}

/* The old superuser's password replaces the new one's, but the lack of one does not. */
bool stage_can_replace(Stage *stage, const Cluster *new, Error *error)
{
    const Manifest *manifest = &stage->manifest;
    char *sql = mem_format("SELECT (%s), * FROM (%s) s (hash, password)", manifest_template_query,
                           manifest_shared_query);
    Rows rows = {0};

    stage_compare_template0(stage, new);
    if (!error_is_set(&stage->problem) &&
        cluster_query(new, "template1", sql, &rows, &stage->problem) &&
        !text_is(rows_text(&rows, 0, 0), manifest->template))
        error_set(&stage->problem, OTHER_TEMPLATE);
    if (error_is_set(&stage->problem))
        error_set(error, "the stage cannot be used: %s", stage->problem.message.data);
    else if (!text_is(rows_text(&rows, 0, 1), manifest->shared))
        error_set(error, "the new cluster's roles, databases or locales are not as initdb has made "
                         "them for the stage");
    else if (text_is(rows_text(&rows, 0, 2), "t") && !manifest->has_password)
        error_set(error, "the new cluster's superuser has a password, and the old one's has none");
    rows_free(&rows);
    free(sql);
    return !error_is_set(error);
}

bool stage_is_whole(const Stage *stage, Error *error)
{
    Buf digest = {0};

    vec_each (database, &stage->manifest.databases)
        if (!signals_check(error) ||
            !stage_is_intact(stage, (uint32_t)strtoul(database->name, NULL, 10)))
            return error_set(error, "some files of the stage are damaged");

    bool ok = stage_read_digest(stage, 0, &digest) ||
              error_set(error, "pg_dump has changed since the stage was made");
    buf_free(&digest);
    return ok;
}

static struct StageCheck *find_check(const Stage *stage, uint32_t oid)
{
    const FileChecksum *database = manifest_find(&stage->manifest, oid);

    return database ? &stage->checks[database - stage->manifest.databases.items] : NULL;
}

bool stage_is_checked(const Stage *stage, uint32_t oid)
{
    const struct StageCheck *check = find_check(stage, oid);

    return check == NULL || !check->queued;
}

bool stage_is_intact(const Stage *stage, uint32_t oid)
{
    struct StageCheck *check = find_check(stage, oid);

    if (check != NULL && !check->begun) {
        check->begun = true;
        check_in_thread(&check->work);
    }
    return check != NULL && check->intact;
}

char *stage_database_directory(Arena *arena, const char *directory, uint32_t oid)
{
    return arena_format(arena, "%s/%" PRIu32, directory, oid);
}

bool stage_read_file(const Stage *stage, uint32_t oid, const char *name, Buf *out)
{
    const struct StageCheck *check = find_check(stage, oid);

    return check != NULL && file_read_in(check->directory, name, out);
}

bool stage_read_digest(const Stage *stage, uint32_t oid, Buf *digest)
{
    Buf text = {0};
    bool ok = !error_is_set(&stage->problem) && (oid == 0 || oid != stage->findings.changed) &&
              stage_read_file(stage, oid, STAGE_DIGEST, &text);
    Span rest = span_without_newlines(buf_span(&text));
    uint32_t dumper;

    ok = ok && lines_take_number(&rest, &dumper) && dumper == stage->dumper && rest.length > 0;
    if (ok)
        buf_add_span(digest, rest);
    buf_free(&text);
    return ok;
}

/* A dump names roles, but the catalogs hold their OIDs. */
bool stage_has_principals(const Stage *stage, uint32_t oid, bool patching, Buf *reason)
{
    Buf needed = {0};
    Buf key = {0};
    bool ok = stage_read_file(stage, oid, STAGE_ROLES, &needed);
    Span line;

    if (!ok)
        buf_add_text(reason, "its staged files are damaged");
    for (Span rest = buf_span(&needed); ok && span_split(&rest, '\n', &line) && line.length > 0;) {
        Span sort;
        Span number;

        ok = map_get(&stage->principals, line) != MAP_NONE ||
             (patching && text_starts_with(line.start, "role ") &&
              map_get(&stage->principals, name_key(line, &key)) == MAP_NONE);
        if (!ok && span_split(&line, ' ', &sort) && span_split(&line, ' ', &number))
            buf_format(
                reason,
                "the %.*s with OID %.*s has been dropped or renamed since the stage was made",
                SPAN_ARGS(sort), SPAN_ARGS(number));
    }
    buf_free(&needed);
    buf_free(&key);
    return ok;
}
