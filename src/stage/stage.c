#include "stage/stage.h"

#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#include "archive/reader.h"
#include "base/file.h"
#include "cluster/control.h"
#include "cluster/datadir.h"
#include "stage/checksum.h"
#include "stage/directory.h"

struct StageCheck {
    uv_work_t work;
    Stage *stage;
    const char *directory;
    uint32_t expected;
    bool queued;
    bool intact; /* written by the thread, and read only once "queued" is false again */
};

static bool fits_build(Stage *stage, const char *new_bindir)
{
    Manifest *manifest = &stage->manifest;
    Error *problem = &stage->problem;
    Control control = {0};
    uint32_t checksum;

    if (!text_is(path_resolve(&manifest->arena, new_bindir), manifest->bindir))
        return error_set(problem, "it was made with the programs in \"%s\"", manifest->bindir);
    vec_each (program, &manifest->programs)
        if (!checksum_of_path(program->name, &checksum) || checksum != program->checksum)
            return error_set(problem, "\"%s\" has changed since it was made", program->name);

    bool ok = control_read(&control, new_bindir, stage->new_datadir, problem);
    if (ok && control.data_checksums != manifest->data_checksums)
        ok = error_set(problem, "it was made with data checksums %s",
                       manifest->data_checksums ? "on" : "off");
    control_free(&control);
    return ok;
}

void stage_open(Stage *stage, const char *directory, const char *new_bindir,
                const char *new_datadir)
{
    *stage = (Stage){
        .directory = directory, .new_datadir = new_datadir, .major = datadir_major(new_datadir)};
    stage->lock = stage_directory_lock(directory, &stage->problem);
    if (stage->lock >= 0 && manifest_is_spent(directory))
        error_set(&stage->problem, "it is spent: an earlier upgrade has taken its files");
    else if (stage->lock >= 0 && access(directory, W_OK) != 0)
        error_file(&stage->problem, "write to directory", directory);
    if (error_is_set(&stage->problem) ||
        !manifest_read(&stage->manifest, directory, &stage->problem) ||
        !fits_build(stage, new_bindir))
        stage->manifest.databases.count = 0;
    stage->checks = mem_alloc(stage->manifest.databases.count, sizeof(*stage->checks));
}

void stage_close(Stage *stage)
{
    if (stage->lock >= 0)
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
        const FileChecksum *database = &stage->manifest.databases.items[i];
        struct StageCheck *check = &stage->checks[i];

        check->stage = stage;
        check->directory = path_join(&stage->manifest.arena, stage->directory, database->name);
        check->expected = database->checksum;
        check->queued = uv_queue_work(loop, &check->work, check_in_thread, on_checked) == 0;
    }
}

void stage_cancel_checks(Stage *stage)
{
    for (size_t i = 0; i < stage->manifest.databases.count; i++)
        if (stage->checks[i].queued)
            uv_cancel((uv_req_t *)&stage->checks[i].work);
}

void stage_read_principals(Stage *stage, const Endpoint *endpoint, bool is_new)
{
    Rows rows = {0};

    if (error_is_set(&stage->problem))
        return;
    if (query_one(endpoint, "template1", manifest_principals_query, &rows, &stage->problem))
        for (size_t i = 0; i < rows.count; i++)
            *map_slot(&stage->principals, span_of(rows_text(&rows, i, 0))) = 1;
    if (is_new &&
        query_one(endpoint, "template1", manifest_template_query, &rows, &stage->problem) &&
        !text_is(rows_text(&rows, 0, 0), stage->manifest.template))
        error_set(&stage->problem,
                  "the new cluster's initial catalogs, its collations or its settings "
                  "differ from those that it was made with");
    rows_free(&rows);
}

static const struct StageCheck *find_check(const Stage *stage, uint32_t oid)
{
    for (size_t i = 0; i < stage->manifest.databases.count; i++)
        if (strtoul(stage->manifest.databases.items[i].name, NULL, 10) == oid)
            return &stage->checks[i];
    return NULL;
}

bool stage_is_checked(const Stage *stage, uint32_t oid)
{
    const struct StageCheck *check = find_check(stage, oid);

    return check == NULL || !check->queued;
}

/* A dump names roles, but the catalogs hold their OIDs. */
static bool has_principals(const Stage *stage, const Buf *needed, Buf *reason)
{
    Span line;

    for (Span rest = buf_span(needed); span_split(&rest, '\n', &line) && line.length > 0;) {
        Span sort;
        Span oid;

        if (map_get(&stage->principals, line) != MAP_NONE)
            continue;
        if (span_split(&line, ' ', &sort) && span_split(&line, ' ', &oid))
            buf_format(
                reason,
                "the %.*s with OID %.*s has been dropped or renamed since the stage was made",
                SPAN_ARGS(sort), SPAN_ARGS(oid));
        return false;
    }
    return true;
}

/* Moving a directory needs the right to write to it, and to the one above. */
static bool is_movable(const char *directory, Arena *arena)
{
    Args names = {0};
    bool ok = access(directory, W_OK) == 0 && file_list(directory, &names);

    vec_each (name, &names)
        ok = ok && access(path_join(arena, directory, *name), W_OK) == 0;
    args_free(&names);
    return ok;
}

bool stage_judge(const Stage *stage, uint32_t oid, const Archive *real, Adoption *adoption,
                 Buf *reason)
{
    const struct StageCheck *check = find_check(stage, oid);
    const char *obstacle = drift_obstacle(real, stage->major);
    ArchiveReader reader = {0};
    Arena arena = {0};
    Buf principals = {0};
    bool ok = false;

    adoption->oid = oid;
    if (error_is_set(&stage->problem))
        buf_format(reason, "the stage cannot be used: %s", stage->problem.message.data);
    else if (obstacle != NULL || check == NULL)
        buf_add_text(reason, obstacle ? obstacle : "it is not in the stage");
    else if (stage->manifest.format == 1 && (drift_find_untransferred(real, "TABLE") ||
                                             drift_find_untransferred(real, "MATERIALIZED VIEW")))
        buf_add_text(reason, "a stage of format 1 lacks the files of schema \"binary_upgrade\"");
    else if (!check->intact ||
             reader_read_file(&reader, path_join(&arena, check->directory, STAGE_ARCHIVE)) !=
                 READ_DONE ||
             !file_read(path_join(&arena, check->directory, STAGE_ROLES), &principals) ||
             !file_read(path_join(&arena, check->directory, STAGE_SHDEPEND),
                        &adoption->shared_dependencies))
        buf_add_text(reason, "its staged files are damaged");
    else if (!is_movable(check->directory, &arena))
        buf_add_text(reason, "its staged files cannot be written to");
    else
        ok = drift_is_harmless(reader.archive, real, &adoption->renumberings, reason) &&
             has_principals(stage, &principals, reason);
    reader_free(&reader);
    buf_free(&principals);
    arena_free(&arena);
    return ok;
}

void adoption_free(Adoption *adoption)
{
    free(adoption->renumberings.items);
    buf_free(&adoption->shared_dependencies);
    *adoption = (Adoption){0};
}
