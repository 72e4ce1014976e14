#include "stage/reuse.h"

#include <stdlib.h>
#include <unistd.h>

#include "archive/reader.h"
#include "base/file.h"
#include "base/path.h"
#include "stage/obstacle.h"
#include "stage/refresh.h"
#include "stage/values.h"

/* What is read of a staged database. */
typedef struct Staged {
    Archive *archive;
    Buf shared_dependencies;
    Buf values;
} Staged;

static bool refuse(Buf *reason, const char *clause)
{
    buf_add_text(reason, clause);
    return false;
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

static bool read_staged(Staged *staged, Reuse *reuse, const Stage *stage, Buf *reason)
{
    uint32_t oid = reuse->oid;
    ArchiveReader reader = {0};
    Buf obstacle = {0};
    Arena arena = {0};
    const char *directory = stage_database_directory(&arena, stage->directory, oid);

    if (manifest_find(&stage->manifest, oid) == NULL)
        refuse(reason, "it is not in the stage");
    else if (stage_read_file(stage, oid, STAGE_OBSTACLE, &obstacle))
        refuse(reason, buf_text(&obstacle));
    else if (!stage_is_intact(stage, oid) ||
             reader_read_file(&reader, path_join(&arena, directory, STAGE_ARCHIVE)) != READ_DONE ||
             !stage_read_file(stage, oid, STAGE_SHDEPEND, &staged->shared_dependencies) ||
             !stage_read_file(stage, oid, STAGE_VALUES, &staged->values) ||
             !stage_read_file(stage, oid, STAGE_DATABASE, &reuse->database_row))
        refuse(reason, "its staged files are damaged");
    else if (!is_movable(directory, &arena))
        refuse(reason, "its staged files cannot be written to");
    else
        staged->archive = reader_take(&reader);
    reader_free(&reader);
    buf_free(&obstacle);
    arena_free(&arena);
    return staged->archive != NULL;
}

static void free_staged(Staged *staged)
{
    archive_free(staged->archive);
    buf_free(&staged->shared_dependencies);
    buf_free(&staged->values);
}

static bool can_stand_in(const Stage *stage, const Archive *real, Buf *reason)
{
    const char *obstacle = obstacle_find(real, stage->major);

    if (error_is_set(&stage->problem)) {
        buf_format(reason, "the stage cannot be used: %s", stage->problem.message.data);
        return false;
    }
    return obstacle == NULL || refuse(reason, obstacle);
}

static bool plan_patch(Reuse *reuse, const Stage *stage, const Staged *staged, const Drift *drift,
                       Buf *reason)
{
    Buf why = {0};
    bool ok = values_collide(buf_span(&staged->values), &drift->renumberings)
                  ? refuse(&why, "a dropped relation's file number is in use again")
                  : patch_write(&reuse->patch, drift, reuse->changes, &why);

    buf_add_span(&reuse->first_change, buf_span(&drift->first));
    if (!ok)
        buf_format(reason, "%s, and %s", drift->first.data, buf_text(&why));
    buf_free(&why);
    return ok;
}

static void strip_statistics(Reuse *reuse, const Stage *stage)
{
    reuse->keeps_statistics =
        stage->findings.recent && stage->manifest.statistics && stage->keeps_statistics;
    refresh_strip_statistics(reuse->keeps_statistics ? &reuse->patch.redone_list : NULL,
                             reuse->changes);
}

/* A patch needs the rows of pg_shdepend.  Otherwise they are inserted beside the other values. */
static bool plan_from_drift(Reuse *reuse, const Stage *stage, const Staged *staged, Drift *drift,
                            Buf *reason)
{
    bool patching = drift->changed > 0;

    reuse->changes = archive_derive(drift->real);
    reuse->values = archive_derive(drift->real);
    refresh_catalogs(stage, &drift->renumberings, reuse->changes);
    archive_add_own(patching ? reuse->changes : reuse->values, "STAGED VALUES",
                    buf_text(&staged->shared_dependencies));
    if (!stage_has_principals(stage, reuse->oid, patching, reason) ||
        (patching && !plan_patch(reuse, stage, staged, drift, reason)))
        return false;
    strip_statistics(reuse, stage);
    refresh_from_dump(drift->real, reuse->values);
    archive_index(reuse->changes);
    archive_index(reuse->values);
    reuse->renumberings = drift->renumberings;
    drift->renumberings = (Renumberings){0};
    return true;
}

bool reuse_plan(Reuse *reuse, const Stage *stage, uint32_t oid, const Archive *real, Buf *reason)
{
    Staged staged = {0};
    Drift drift = {0};

    reuse->oid = oid;

    bool ok = can_stand_in(stage, real, reason) && read_staged(&staged, reuse, stage, reason) &&
              ((text_is(staged.archive->encoding, real->encoding) &&
                staged.archive->standard_strings == real->standard_strings) ||
               refuse(reason, "it was staged with another encoding or string syntax"));
    if (ok) {
        drift_find(&drift, staged.archive, real);
        ok = plan_from_drift(reuse, stage, &staged, &drift, reason);
    }
    drift_free(&drift);
    free_staged(&staged);
    return ok;
}

bool reuse_plan_unchanged(Reuse *reuse, const Stage *stage, uint32_t oid, Span values)
{
    Staged staged = {0};
    Buf reason = {0};

    reuse->oid = oid;

    bool ok = !error_is_set(&stage->problem) && read_staged(&staged, reuse, stage, &reason) &&
              stage_has_principals(stage, oid, false, &reason) &&
              values_fit_encoding(values, staged.archive);
    if (ok) {
        reuse->staged = staged.archive;
        staged.archive = NULL;
        reuse->changes = archive_derive(reuse->staged);
        reuse->values = archive_derive(reuse->staged);
        archive_add_own(reuse->values, "STAGED VALUES", buf_text(&staged.shared_dependencies));
        values_apply(buf_span(&staged.values), values, &reuse->renumberings, reuse->values);
        refresh_database(reuse->staged, reuse->values);
        refresh_catalogs(stage, &reuse->renumberings, reuse->changes);
        strip_statistics(reuse, stage);
        archive_index(reuse->changes);
        archive_index(reuse->values);
    }
    buf_free(&reason);
    free_staged(&staged);
    return ok;
}

void reuse_free(Reuse *reuse)
{
    free(reuse->renumberings.items);
    patch_free(&reuse->patch);
    buf_free(&reuse->first_change);
    buf_free(&reuse->database_row);
    archive_free(reuse->changes);
    archive_free(reuse->values);
    archive_free(reuse->staged);
    *reuse = (Reuse){0};
}
