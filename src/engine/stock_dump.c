#include "engine/stock_dump.h"

#include <fcntl.h>
#include <unistd.h>

#include "base/file.h"

/* Beyond this, parsed archives that wait for their restore are dropped and later read again. */
#define KEPT_BYTES_LIMIT ((uint64_t)16 * 1024 * 1024)

#define ERROR_TAIL 2000

/* Whether this process will restore what it dumps while other dumps still run. */
static bool keeps_archives(const Engine *engine)
{
    return engine->mode == ENGINE_PIPELINED;
}

static void on_archive_bytes(void *context, Span bytes)
{
    StockDump *stock = context;

    if (stock->database->engine->stopped || error_is_set(&stock->trouble))
        return;
    if (!file_write_all(stock->fd, bytes.start, bytes.length)) {
        error_file(&stock->trouble, "write file", stock->database->archive_path);
        process_kill(stock->process);
    } else if (keeps_archives(stock->database->engine)) {
        reader_feed(&stock->reader, bytes.start, bytes.length);
    }
}

static void on_complaint(void *context, Span bytes)
{
    StockDump *stock = context;

    file_append(stock->database->log_path, bytes);
    buf_add_span(&stock->complaints, bytes);
    if (stock->complaints.length > ERROR_TAIL)
        buf_drop_front(&stock->complaints, stock->complaints.length - ERROR_TAIL);
}

/* Whatever is not kept here, a damaged archive included, is read again by the restore. */
void stock_dump_keep_archive(StockDump *stock)
{
    Database *database = stock->database;
    Engine *engine = database->engine;

    if (keeps_archives(engine) && reader_finish(&stock->reader) == READ_DONE &&
        engine->kept_bytes < KEPT_BYTES_LIMIT) {
        database->archive = reader_take(&stock->reader);
        engine->kept_bytes += database->archive->toc_size;
    }
    reader_free(&stock->reader);
}

static void end_child(StockDump *stock)
{
    if (stock->fd >= 0 && close(stock->fd) != 0 && !error_is_set(&stock->trouble))
        error_file(&stock->trouble, "write file", stock->database->archive_path);

    /* The end of the job may free this. */
    Error error = stock->trouble;
    stock->trouble = (Error){0};
    pool_job_done(stock->database->engine->pool, &stock->job,
                  error_is_set(&error) ? OUTCOME_FAILED : OUTCOME_OK, &error);
    error_clear(&error);
}

/* pg_dump can fail after it has written all that the archive announced, so its status rules. */
static void on_child_exit(void *context, int status)
{
    StockDump *stock = context;
    Error *error = &stock->trouble;

    stock->process = NULL;
    if (status != 0 && !error_is_set(error)) {
        process_error(error, "pg_dump", status);
        error_set(error, "could not dump database \"%s\": %s", stock->database->name,
                  error->message.data);
        if (stock->complaints.length > 0)
            error_detail(error, "%s", stock->complaints.data);
    }
    end_child(stock);
}

static void start(Job *job)
{
    StockDump *stock = container_of(job, StockDump, job);
    Database *database = stock->database;
    Engine *engine = database->engine;
    Args environment = {0};

    database->report->dump.start = report_now(engine->report);
    engine_environment(&engine->old_server, &environment);
    stock->fd = open(database->archive_path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    if (stock->fd < 0)
        error_file(&stock->trouble, "create file", database->archive_path);
    else
        stock->process = process_start(engine->loop,
                                       &(ProcessSpec){.arguments = stock->arguments->items,
                                                      .environment = environment.items,
                                                      .output = on_archive_bytes,
                                                      .errors = on_complaint,
                                                      .exited = on_child_exit,
                                                      .context = stock,
                                                      .watcher = engine->watcher},
                                       &stock->trouble);
    args_free(&environment);
    if (stock->process == NULL)
        end_child(stock);
}

Job *stock_dump_job(StockDump *stock, Database *database, const Args *arguments,
                    void (*done)(Job *job, Outcome outcome, const Error *error))
{
    *stock = (StockDump){
        .database = database,
        .arguments = arguments,
        .job = {.activity = "pg_dump", .database = database->name, .start = start, .done = done}};
    return &stock->job;
}

void stock_dump_interrupt(StockDump *stock)
{
    process_kill(stock->process);
}

void stock_dump_free(StockDump *stock)
{
    reader_free(&stock->reader);
    error_clear(&stock->trouble);
    buf_free(&stock->complaints);
    *stock = (StockDump){0};
}
