#include "engine/stock_restore.h"

#include "base/file.h"

void stock_restore_init(StockRestore *stock, Database *database, const RestoreRequest *request,
                        const Creation *creation)
{
    Engine *engine = database->engine;
    Args *arguments = &stock->arguments;

    stock->database = database;
    engine_client_arguments(engine, "pg_restore", &engine->new_server, arguments);
    if (creation->clean)
        args_add(arguments, "--clean");
    args_add_all(arguments, request->options.items);
    args_add(arguments, "--dbname");
    args_add(arguments, creation->maintenance_database);
    args_add(arguments, database->archive_path);
}

static void on_output(void *context, Span bytes)
{
    file_append(((StockRestore *)context)->database->log_path, bytes);
}

static void on_end(void *context, int status)
{
    StockRestore *stock = context;
    const Database *database = stock->database;
    Error error = {0};

    stock->process = NULL;
    process_error(&error, "pg_restore", status);
    error_set(&error, "could not restore database \"%s\": %s", database->name, error.message.data);
    error_hint(&error, "Its messages are at the end of \"%s\".", database->log_path);
    pool_job_done(database->engine->pool, &stock->job, status ? OUTCOME_FAILED : OUTCOME_OK,
                  &error);
    error_clear(&error);
}

static void start(Job *job)
{
    StockRestore *stock = container_of(job, StockRestore, job);
    Engine *engine = stock->database->engine;
    Args environment = {0};
    Error error = {0};

    engine_environment(&engine->new_server, &environment);
    stock->process = process_start(engine->loop,
                                   &(ProcessSpec){.arguments = stock->arguments.items,
                                                  .environment = environment.items,
                                                  .output = on_output,
                                                  .exited = on_end,
                                                  .context = stock,
                                                  .watcher = engine->watcher},
                                   &error);
    if (stock->process == NULL)
        pool_job_done(engine->pool, job, OUTCOME_FAILED, &error);
    args_free(&environment);
    error_clear(&error);
}

/* It names no database, because a connection of ours could keep pg_restore from dropping it. */
Job *stock_restore_job(StockRestore *stock,
                       void (*done)(Job *job, Outcome outcome, const Error *error))
{
    stock->job = (Job){.activity = "pg_restore", .start = start, .done = done};
    return &stock->job;
}
