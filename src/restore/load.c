#include "restore/load.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "archive/member.h"
#include "base/log.h"
#include "base/quote.h"
#include "data/directory.h"
#include "engine/create_database.h"
#include "io/interruption.h"
#include "io/monitor.h"
#include "plan/render.h"
#include "plan/session.h"
#include "replay/replay.h"
#include "report/report_file.h"
#include "restore/compose.h"
#include "restore/inventory.h"

/* A block from a pipe that grows past this is loaded while it arrives, and is not kept. */
#define LARGEST_KEPT ((uint64_t)4 * 1024 * 1024)

/* Other sessions keep this share, in percent, of the locks that were free. */
#define SPARE_LOCKS 25

#define MOST_REPORTED_FAILURES 100
#define MOST_LISTED_OBJECTS 20

/*
 * A query before the plan: the drops of --clean, what --create needs, and then the questions.  A
 * question may fail for lack of a privilege that pg_restore does not need, which only costs time.
 */
typedef struct Preliminary {
    const ArchiveEntry *entry; /* NULL for a question */
    const char *database;
    const char *sql;
    bool *answered;
    void (*row)(Job *job, Span line);
} Preliminary;

typedef struct Load {
    const LoadSpec *spec;
    const char *database;
    uv_loop_t loop;
    Pool *pool;
    Report report;
    Monitor monitor;
    Interruption interruption;
    Source source;
    Arena arena;
    size_t errors;
    bool stopped;
    Error failure; /* why it stopped */
    bool reordered;
    ComposerOptions composing;

    Blocks blocks;
    Spool spool;
    Feeds feeds;
    Plan *plan;
    uint32_t *step_of; /* by entry */
    Composer composer;
    Replay replay;

    VEC(Preliminary) preliminaries;
    size_t preliminaries_done;
    Job job;
    Buf setup;
    Inventory inventory;
    bool has_inventory;
} Load;

static void stop(Load *load, const Error *error)
{
    if (load->stopped)
        return;
    load->stopped = true;
    error_copy(&load->failure, error);
    report_fail(&load->report, load->database, error);
    pool_stop(load->pool);
    if (load->feeds.spool != NULL)
        spool_close(&load->spool);
}

/* A DROP that waits for a lock must not take effect after the operator has seen the run end. */
static void cancel(Load *load, const Error *error)
{
    pool_cancel(load->pool);
    stop(load, error);
}

static void on_interrupted(Interruption *interruption)
{
    Error error = {0};

    error_set(&error, "stopped by signal %d (%s)", interruption->signal_number,
              strsignal(interruption->signal_number));
    error_detail(&error, "The running commands are canceled. What was committed stays.");
    cancel(container_of(interruption, Load, interruption), &error);
    error_clear(&error);
}

static void note_error(Load *load, const Error *error)
{
    load->errors++;
    if (load->spec->exit_on_error)
        cancel(load, error);
    else if (load->errors <= MOST_REPORTED_FAILURES)
        report_fail(&load->report, load->database, error);
    else
        log_error(error, "error");
}

static void note_losses(Load *load)
{
    vec_each (loss, &load->feeds.losses) {
        note_error(load, loss);
        error_clear(loss);
    }
    load->feeds.losses.count = 0;
}

static void on_refused(Replay *replay, const ArchiveEntry *entry, const Error *cause)
{
    Load *load = container_of(replay, Load, replay);
    const char *directory = load->spec->archive->directory;
    Error error = {0};
    Buf path = {0};

    error_copy(&error, cause);
    if (entry != NULL)
        composer_note_failure(&load->composer, entry);

    /* The server may refuse a damaged file's rows before its checksum is reached. */
    if (entry != NULL && entry->has_data && directory != NULL &&
        member_find(directory, entry->data_file, &path))
        error_detail(&error, "Its data is in \"%s\".", path.data);
    buf_free(&path);
    note_error(load, &error);
    error_clear(&error);
}

static void on_failed(Replay *replay, const Error *error)
{
    stop(container_of(replay, Load, replay), error);
}

static void on_completed(Replay *replay, const ArchiveEntry *entry)
{
    Load *load = container_of(replay, Load, replay);
    Buf object = {0};

    note_losses(load);
    if (entry->has_data && load->feeds.spool != NULL)
        spool_release(&load->spool, archive_position(load->spec->archive, entry), UINT64_MAX);
    if (load->spec->verbose && (entry->has_data || entry->defn[0] != '\0')) {
        archive_describe(entry, &object);
        log_line("processed %s", object.data);
        buf_free(&object);
    }
}

static bool compose(Replay *replay, Job *job, const uint32_t *steps, size_t count, bool in_parts)
{
    Composer *composer = &container_of(replay, Load, replay)->composer;
    bool last = true;

    if (in_parts)
        last = composer_fill_part(composer, job, steps[0], replay->suspect_part);
    else
        composer_fill_batch(composer, job, steps, count);
    replay->part_sql = composer->part_sql;
    return last;
}

static void on_arrived(Spool *spool, uint32_t position)
{
    Load *load = container_of(spool, Load, spool);
    Extent *extent = &load->blocks.extents[position];
    uint64_t size = extent->end - extent->start;

    if (!extent->announced && (extent->complete || size >= MIN_OF(LARGEST_KEPT, spool->cap / 2))) {
        Step *step = &load->plan->graph.steps.items[load->step_of[position]];

        extent->announced = true;
        step->alone |= !extent->complete;
        schedule_release(&load->replay.schedule, load->step_of[position],
                         plan_data_weight(load->spec->archive, size));
        pool_wake(load->pool);
    }
    feeds_wake(&load->feeds);
}

static void on_bad_input(Spool *spool, const Error *cause)
{
    Error error = {0};

    error_set(&error, "could not read the archive: %s", buf_text(&cause->message));
    stop(container_of(spool, Load, spool), &error);
    error_clear(&error);
}

static void on_preliminary_done(Job *job, Outcome outcome, const Error *cause)
{
    Load *load = container_of(job, Load, job);
    const Preliminary *done = &load->preliminaries.items[load->preliminaries_done++];
    Error error = {0};

    if (done->entry == NULL)
        *done->answered = outcome == OUTCOME_OK;
    if (outcome == OUTCOME_OK || (outcome == OUTCOME_FAILED && done->entry == NULL))
        return;
    if (done->entry != NULL)
        replay_blame(&error, done->database, done->entry, done->sql, cause);
    else
        error_set(&error, "could not restore database \"%s\": %s", done->database,
                  buf_text(&cause->message));
    (outcome == OUTCOME_FAILED ? note_error : stop)(load, &error);
    error_clear(&error);
}

static Demand demand(Source *source)
{
    Load *load = container_of(source, Load, source);

    if (load->preliminaries_done < load->preliminaries.count)
        return source->running == 0 ? DEMAND_SOME : DEMAND_NONE;
    if (load->plan == NULL)
        return DEMAND_NONE;

    /* The weight of data that has yet to arrive is unknown. */
    Demand wanted = replay_demand(&load->replay);
    return wanted == DEMAND_SOME && load->blocks.missing > 0 && load->replay.suspects.count == 0
               ? DEMAND_MUCH
               : wanted;
}

static Job *next(Source *source)
{
    Load *load = container_of(source, Load, source);

    if (load->preliminaries_done == load->preliminaries.count)
        return replay_next(&load->replay);

    /* A database's own settings reach only the connections that are opened after them. */
    const Preliminary *preliminary = &load->preliminaries.items[load->preliminaries_done];
    load->job = (Job){.activity = "preparation",
                      .database = preliminary->database,
                      .setup = load->setup.data,
                      .row = preliminary->row,
                      .disconnect = preliminary->entry != NULL &&
                                    kind_of(preliminary->entry)->lane == LANE_DATABASE,
                      .survives_errors = true,
                      .done = on_preliminary_done};
    buf_add_text(&load->job.sql, preliminary->sql);
    return &load->job;
}

static void on_notice(Source *source, const char *message)
{
    log_line("%s", message);
}

static void add_preliminary(Load *load, const ArchiveEntry *entry, const char *database,
                            const char *sql)
{
    if (!text_is_empty(sql))
        vec_push(&load->preliminaries, ((Preliminary){.entry = entry,
                                                      .database = database,
                                                      .sql = arena_strdup(&load->arena, sql)}));
}

static void plan_preliminaries(Load *load)
{
    const LoadSpec *spec = load->spec;
    const Archive *archive = spec->archive;
    const char *first = spec->target->database;

    load->database = first;
    for (size_t i = archive->entries.count; spec->selection.clean && i-- > 0;) {
        Args drops = {0};

        selection_list_drops(&spec->selection, archive, &archive->entries.items[i], &drops);
        vec_each (drop, &drops)
            add_preliminary(load, &archive->entries.items[i], first, *drop);
        args_free(&drops);
    }

    const ArchiveEntry *definition = archive_first(archive, "DATABASE");
    if (definition == NULL || definition->defn[0] == '\0')
        return;

    Creation creation = {
        .archive = archive, .database = definition->tag, .maintenance_database = first};
    create_database_plan(&creation);
    vec_each (command, &creation.commands)
        add_preliminary(load, command->entry, command->database, command->sql);
    create_database_free(&creation);
    load->database = definition->tag;
}

static void on_inventory_row(Job *job, Span line)
{
    inventory_add(&container_of(job, Load, job)->inventory, line);
}

static void add_question(Load *load, Buf *sql, bool *answered, void (*row)(Job *job, Span line))
{
    Preliminary question = {.database = load->database, .row = row};

    question.sql = buf_finish(sql, &load->arena);
    question.answered = answered;
    vec_push(&load->preliminaries, question);
}

/* They come last, because the answers depend on which drops have succeeded. */
static void plan_questions(Load *load)
{
    bool tables = false;
    bool objects = false;
    bool refreshes = false;
    Buf sql = {0};

    vec_each (entry, &load->spec->archive->entries) {
        tables |= entry->has_data && !blocks_holds_objects(entry);
        objects |= entry->has_data && blocks_holds_objects(entry);
        refreshes |= entry->defn[0] != '\0' && text_is(entry->desc, "MATERIALIZED VIEW DATA");
    }
    if (tables || refreshes) {
        inventory_render(load->composing.disable_triggers, &sql);
        add_question(load, &sql, &load->has_inventory, on_inventory_row);
    }
    if (tables) {
        freezes_trial(&sql);
        add_question(load, &sql, &load->composing.may_ask, NULL);
    }
    if (objects) {
        feeds_trial(&sql);
        add_question(load, &sql, &load->feeds.bulk_objects, NULL);
    }
}

/* pg_restore reports a tablespace that does not exist, and creates the object elsewhere. */
static void drop_missing_tablespaces(Load *load)
{
    Map reported = {0};
    Error error = {0};

    vec_each (entry, &load->spec->archive->entries) {
        if (text_is_empty(entry->tablespace) || entry->defn[0] == '\0' ||
            map_get(&load->spec->target->tablespaces, span_of(entry->tablespace)) != 0)
            continue;

        uint32_t *seen = map_slot(&reported, span_of(entry->tablespace));
        if (*seen == MAP_NONE) {
            error_set(&error, "tablespace \"%s\" does not exist", entry->tablespace);
            error_hint(&error, "Create it, or use --no-tablespaces.");
            note_error(load, &error);
        }
        *seen = 1;
        entry->tablespace = "";
    }
    error_clear(&error);
    map_free(&reported);
}

static void make_plan(Load *load, Major major)
{
    const LoadSpec *spec = load->spec;
    const Archive *archive = spec->archive;
    uint64_t *sizes = mem_alloc(archive->entries.count, sizeof(*sizes));
    bool known = load->has_inventory && !load->inventory.meddled;

    for (size_t i = 0; i < archive->entries.count; i++)
        sizes[i] = load->blocks.extents[i].end - load->blocks.extents[i].start;
    load->plan =
        plan_build_ordinary(archive, major,
                            &(PlanData){.sizes = sizes,
                                        .held = !spec->seekable,
                                        .in_order = spec->settings->jobs == 1,
                                        .reordered = load->reordered,
                                        .existing = known ? &load->inventory.objects : NULL});
    load->step_of = mem_alloc(archive->entries.count, sizeof(uint32_t));
    vec_each (step, &load->plan->graph.steps)
        if (step->entry != NULL)
            load->step_of[archive_position(archive, step->entry)] =
                (uint32_t)(step - load->plan->graph.steps.items);
    free(sizes);
}

/* Returns the number of connections that the server's free slots and locks allow. */
static size_t fit_to_server(Load *load)
{
    const LoadSpec *spec = load->spec;
    uint64_t locks = spec->target->free_locks * (100 - SPARE_LOCKS) / 100;
    uint64_t largest = 1;

    vec_each (step, &load->plan->graph.steps)
        largest = MAX_OF(largest, step->locks);

    size_t jobs = MIN_OF(MIN_OF(spec->settings->jobs, spec->target->free_connections),
                         MAX_OF(locks / largest, 1));
    if (jobs < spec->settings->jobs)
        log_line("using %zu of %zu jobs, to stay within the server's free connections and locks",
                 jobs, spec->settings->jobs);

    /* The planner's counts leave out locks on schemas, roles and types. */
    BatchLimits *limits = &load->replay.schedule.limits;
    limits->locks = (uint32_t)MIN_OF(limits->locks, locks / MAX_OF(jobs, 1) / 2);
    return jobs;
}

static void render_role(const LoadSpec *spec, Buf *out)
{
    if (spec->role != NULL) {
        buf_add_text(out, "SET ROLE ");
        quote_identifier(out, spec->role);
    }
}

static void run_preliminaries(Load *load)
{
    const LoadSpec *spec = load->spec;

    load->replay = (Replay){.report = &load->report,
                            .database = report_add_database(&load->report, load->database),
                            .failed = on_failed,
                            .refused = on_refused,
                            .compose = compose,
                            .completed = on_completed};
    load->replay.database->entries = spec->archive->entries.count;
    load->replay.database->restore.start = report_now(&load->report);
    session_for_restore(spec->archive, spec->target->major, &load->setup);
    render_role(spec, &load->setup);
    load->source = (Source){
        .endpoint = &spec->target->endpoint, .demand = demand, .next = next, .notice = on_notice};
    pool_add(load->pool, &load->source);
    uv_run(&load->loop, UV_RUN_DEFAULT);
}

static void replay_archive(Load *load)
{
    const LoadSpec *spec = load->spec;

    report_enter_phase(&load->report, "restore");
    make_plan(load, spec->target->major);
    replay_init(&load->replay, load->plan, (RenderOptions){0});
    render_role(spec, &load->replay.setup);
    pool_set_budget(load->pool, fit_to_server(load));
    composer_init(&load->composer, load->plan, &load->feeds, load->composing);
    pool_wake(load->pool);
    if (!spec->seekable) {
        load->spool = (Spool){.blocks = &load->blocks,
                              .cap = spec->settings->spool_mb * 1024 * 1024,
                              .arrived = on_arrived,
                              .failed = on_bad_input};
        load->feeds.spool = &load->spool;
        spool_start(&load->spool, &load->loop, spec->input, spec->first_data);
    }
    uv_run(&load->loop, UV_RUN_DEFAULT);

    Error error = {0};
    error_set(&error, "the restore ended with entries left that could not be started");
    if (load->reordered && !spec->seekable)
        error_hint(&error, "A list in another order than the archive's needs a file, not a pipe.");
    if (!replay_is_finished(&load->replay))
        stop(load, &error);
    error_clear(&error);
    if (!load->stopped)
        load->replay.database->restore.end = report_now(&load->report);
    if (load->feeds.spool != NULL)
        spool_close(&load->spool);
}

const char *load_refusal(const LoadSpec *spec)
{
    const Archive *archive = spec->archive;

    vec_each (entry, &archive->entries) {
        /* The partition may not exist, which costs pg_restore an error but not the rows. */
        if (spec->disable_triggers && text_starts_with(entry->defn, "-- load via partition root"))
            return "option \"--disable-triggers\" is not accelerated for loads through a partition root";
        if (entry->has_data && !blocks_holds_objects(entry) && text_is_empty(entry->copy))
            return "the archive holds its data as INSERT commands";
        if (kind_of(entry)->desc == NULL && entry->has_data)
            return "the archive holds a kind of data that pg_hoist does not know";
    }

    /* Without their tables the planner could only run these one by one. */
    if (archive_first(archive, "TABLE") == NULL &&
        (archive_first(archive, "INDEX") || archive_first(archive, "CONSTRAINT")))
        return "the archive has indexes but not their tables";
    return plan_refusal(archive);
}

static void find_data(Load *load)
{
    Error error = {0};

    if (load->spec->archive->directory != NULL)
        directory_find_data(&load->blocks, &load->feeds.losses);
    else if (load->spec->seekable && !blocks_find_in_file(&load->blocks, &error))
        on_bad_input(&load->spool, &error);
    note_losses(load);
    error_clear(&error);
}

static int compare_oids(const void *a, const void *b)
{
    uint32_t first = *(const uint32_t *)a;
    uint32_t second = *(const uint32_t *)b;

    return (first > second) - (first < second);
}

/* It cannot be an error, since a sound archive with an empty large object looks just the same. */
static void warn_of_empty_objects(Load *load)
{
    EmptyObjects *oids = &load->feeds.empty_objects;
    Error warning = {0};
    Buf list = {0};
    size_t count = 0;

    if (oids->count == 0)
        return;
    qsort(oids->items, oids->count, sizeof(*oids->items), compare_oids);
    vec_each (oid, oids) {
        if ((oid == oids->items || oid[-1] != *oid) && ++count <= MOST_LISTED_OBJECTS) {
            buf_separate(&list, ", ");
            buf_format(&list, "%" PRIu32, *oid);
        }
    }
    error_set(&warning, "large objects with an empty compressed file: %zu", count);
    error_detail(&warning,
                 "They got no data. Such a file has lost its contents, unless the object was empty "
                 "when it was dumped. OIDs: %s%s.",
                 list.data, count > MOST_LISTED_OBJECTS ? ", and others" : "");
    error_hint(&warning, "Check that they are empty in the dumped database too.");
    report_warn(&load->report, load->database, &warning);
    error_clear(&warning);
    buf_free(&list);
}

static void conclude(Load *load)
{
    note_losses(load);
    warn_of_empty_objects(load);
    if (load->errors > 0 && !load->stopped) {
        error_set(&load->failure, "errors ignored on restore: %zu", load->errors);
        log_error(&load->failure, "warning");
    }
    report_enter_phase(&load->report, NULL);
    load->report.peak_connections = pool_peak(load->pool);
    report_write_or_warn(&load->report, error_is_set(&load->failure) ? &load->failure : NULL);
}

int load_run(const LoadSpec *spec)
{
    Load load = {.spec = spec};
    Error error = {0};
    int fd = spec->seekable ? spec->input : spool_create_file(&error);

    if (!report_open(&load.report, spec->settings, &error) || fd < 0 ||
        !pool_open_loop(&load.loop, &error)) {
        report_free(&load.report);
        log_error(&error, "error");
        error_clear(&error);
        return EXIT_FAILURE;
    }
    load.pool = pool_create(&load.loop, spec->settings->jobs, NULL);
    monitor_open(&load.monitor, &load.loop, load.pool, &load.report);
    load.feeds = (Feeds){.loop = &load.loop, .pool = load.pool, .blocks = &load.blocks};
    report_enter_phase(&load.report, "preparation");
    load.reordered = selection_apply(&spec->selection, spec->archive);
    load.composing = (ComposerOptions){
        .minimal_wal = spec->target->minimal_wal,
        .marks = spec->settings->report != NULL,
        .disable_triggers =
            spec->disable_triggers && (spec->no_schema || !selection_has_schema(spec->archive)),
        .skip_failed_tables = spec->skip_failed_tables};
    blocks_init(&load.blocks, spec->archive, fd, spec->settings->jobs);
    plan_preliminaries(&load);
    plan_questions(&load);
    drop_missing_tablespaces(&load);
    find_data(&load);
    interruption_watch(&load.interruption, &load.loop, on_interrupted);
    if (!load.stopped)
        run_preliminaries(&load);
    if (!load.stopped)
        replay_archive(&load);
    interruption_close(&load.interruption);
    pool_close(load.pool);
    monitor_close(&load.monitor);
    uv_run(&load.loop, UV_RUN_DEFAULT);
    uv_loop_close(&load.loop);
    conclude(&load);

    pool_free(load.pool);
    report_free(&load.report);
    replay_free(&load.replay);
    composer_free(&load.composer);
    plan_free(load.plan);
    spool_free(&load.spool);
    blocks_free(&load.blocks);
    if (!spec->seekable)
        close(fd);
    inventory_free(&load.inventory);
    buf_free(&load.setup);
    free(load.step_of);
    free(load.preliminaries.items);
    free(load.feeds.losses.items);
    free(load.feeds.empty_objects.items);
    arena_free(&load.arena);
    error_clear(&load.failure);
    if (load.interruption.signal_number != 0)
        return 128 + load.interruption.signal_number;
    return load.stopped || load.errors > 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}
