#include "engine/choice.h"

#include <unistd.h>

#include "archive/reader.h"
#include "base/file.h"
#include "base/log.h"
#include "base/path.h"
#include "plan/plan.h"

static void note_path(Database *database, const char *path, const char *reason)
{
    database->report->path = path;
    database->report->reason = arena_strdup_or_null(&database->engine->report->arena, reason);
}

/* If the whole stage is unusable, that has already been reported, so no database repeats it. */
void choice_tell_unstaged(Database *database, const char *reason)
{
    note_path(database, "replay", reason);
    database->report->patched_entries = 0;
    if (!error_is_set(&database->engine->stage->problem))
        log_line("database \"%s\" is restored the ordinary way, because %s", database->name,
                 reason);
}

static void reuse(Choice *choice, Database *database)
{
    choice->path = PATH_STAGE;
    note_path(database, "stage", NULL);
    database->report->patched_entries = choice->reuse.patch.entries;
    database->report->first_change =
        arena_strdup(&database->engine->report->arena, buf_text(&choice->reuse.first_change));
}

static void consider_stage(Choice *choice, Database *database)
{
    Buf reason = {0};

    if (reuse_plan(&choice->reuse, database->engine->stage, database->oid, choice->archive,
                   &reason)) {
        reuse(choice, database);
    } else {
        choice_tell_unstaged(database, buf_text(&reason));
        reuse_free(&choice->reuse);
    }
    buf_free(&reason);
}

static void hand_over(Choice *choice, Database *database, const char *reason)
{
    log_line("database \"%s\" goes to stock pg_restore, because %s", database->name, reason);
    note_path(database, "stock", reason);
    choice_free(choice);
    choice->path = PATH_STOCK;
}

/*
 * No dump is made, so the staged archive is copied to its place.  It shows what the database holds
 * if the upgrade fails later.
 */
static void consider_unchanged(Choice *choice, Database *database, const RestoreRequest *request)
{
    const Stage *stage = database->engine->stage;
    Arena arena = {0};
    Error trouble = {0};

    choice->path = PATH_DUMP_FIRST;
    unlink(database->archive_path);
    if (request->unknown_option.length == 0 &&
        reuse_plan_unchanged(&choice->reuse, stage, database->oid, buf_span(&database->values)) &&
        file_copy(path_join(&arena,
                            stage_database_directory(&arena, stage->directory, database->oid),
                            STAGE_ARCHIVE),
                  database->archive_path, &trouble)) {
        engine_log(
            database,
            "not dumped, since nothing has changed: the archive is the stage's, and "
            "its frozen XIDs, file numbers, sequence values and large objects are earlier ones");
        database->report->entries = choice->reuse.staged->entries.count;
        reuse(choice, database);
    }
    buf_free(&database->values);
    error_clear(&trouble);
    arena_free(&arena);
}

static const char *find_refusal(const Archive *archive, const RestoreRequest *request, Arena *arena)
{
    if (archive_first(archive, "DATABASE") == NULL)
        return "its archive does not create it";
    if (request->unknown_option.length > 0)
        return arena_format(arena, "of option %s", request->unknown_option.data);
    vec_each (entry, &archive->entries)
        if (entry->has_data && !kind_is_catalog_data(entry))
            return "its archive holds data";
    return plan_refusal(archive);
}

bool choice_make(Choice *choice, Database *database, const RestoreRequest *request, Error *error)
{
    ArchiveReader reader = {0};
    ReadStatus status = READ_DONE;
    Arena arena = {0};

    *choice = (Choice){.path = PATH_REPLAY, .archive = database->archive};
    if (database->unchanged) {
        consider_unchanged(choice, database, request);
        return true;
    }
    database->archive = NULL;
    if (choice->archive != NULL)
        database->engine->kept_bytes -= choice->archive->toc_size;
    else if ((status = reader_read_file(&reader, database->archive_path)) == READ_DONE)
        choice->archive = reader_take(&reader);

    if (status == READ_DAMAGED) {
        error_set(error, "could not read the dump of database \"%s\": %s", database->name,
                  reader.error.message.data);
        error_detail(error, "The archive is \"%s\".", database->archive_path);
    } else if (status == READ_UNSUPPORTED) {
        hand_over(choice, database,
                  arena_format(&arena, "of its archive: %s", reader.error.message.data));
    } else {
        const char *refusal = find_refusal(choice->archive, request, &arena);

        database->report->entries = choice->archive->entries.count;
        if (refusal != NULL)
            hand_over(choice, database, refusal);
        else if (database->engine->stage != NULL && !database->unstaged)
            consider_stage(choice, database);
    }
    reader_free(&reader);
    arena_free(&arena);
    return status != READ_DAMAGED;
}

void choice_free(Choice *choice)
{
    reuse_free(&choice->reuse);
    archive_free(choice->archive);
    choice->archive = NULL;
}
