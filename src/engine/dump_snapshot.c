#include "engine/dump_snapshot.h"

/* What the connection returns, in this order. */
enum {
    ROW_NAME,
    ROW_CONTENTS,
    ROW_VERSIONS_THEN,
    ROW_VERSIONS_NOW,
    ROWS
};

static void on_row(void *context, Span row)
{
    DumpSnapshot *snapshot = context;

    args_format(&snapshot->rows, "%.*s", SPAN_ARGS(row));
}

static void on_done(void *context, Outcome outcome, const Error *error)
{
    DumpSnapshot *snapshot = context;
    char *const *rows = snapshot->rows.items;

    if (outcome == OUTCOME_OK && !snapshot->connected) {
        snapshot->connected = true;
        connection_send_plain(snapshot->connection,
                              "SET ROLE NONE; SET idle_in_transaction_session_timeout = 0; COMMIT;"
                              "BEGIN ISOLATION LEVEL REPEATABLE READ;"
                              "COPY (SELECT pg_export_snapshot()) TO STDOUT");
        return;
    }
    if (outcome != OUTCOME_OK)
        engine_log(snapshot->database, "could not take a digest: %s", buf_text(&error->message));
    else if (snapshot->rows.count == ROWS &&
             text_is(rows[ROW_VERSIONS_THEN], rows[ROW_VERSIONS_NOW]))
        buf_add_text(&snapshot->database->digest, rows[ROW_CONTENTS]);
    if (outcome != OUTCOME_OK || snapshot->rows.count != ROW_NAME + 1)
        dump_snapshot_close(snapshot);
    snapshot->done(snapshot);
}

void dump_snapshot_open(DumpSnapshot *snapshot, Database *database,
                        void (*done)(DumpSnapshot *snapshot))
{
    const Engine *engine = database->engine;

    *snapshot = (DumpSnapshot){.database = database, .done = done};
    snapshot->connection =
        connection_open(engine->loop, &engine->old_server, database->name,
                        (ConnectionEvents){.done = on_done, .row = on_row, .context = snapshot});
}

const char *dump_snapshot_name(const DumpSnapshot *snapshot)
{
    return snapshot->connection != NULL && snapshot->rows.count > 0 ? snapshot->rows.items[ROW_NAME]
                                                                    : NULL;
}

void dump_snapshot_finish(DumpSnapshot *snapshot, void (*done)(DumpSnapshot *snapshot))
{
    const Engine *engine = snapshot->database->engine;
    Major major = engine->old_locks.major;
    Buf sql = {0};

    snapshot->done = done;
    digest_query(&engine->digest_layout, major, DIGEST_CONTENTS, &sql);
    digest_query(&engine->digest_layout, major, DIGEST_VERSIONS, &sql);
    buf_add_text(&sql, "COMMIT;");
    digest_query(&engine->digest_layout, major, DIGEST_VERSIONS, &sql);
    connection_send(snapshot->connection, sql.data);
    buf_free(&sql);
}

void dump_snapshot_close(DumpSnapshot *snapshot)
{
    if (snapshot->connection != NULL)
        connection_close(snapshot->connection);
    snapshot->connection = NULL;
    args_free(&snapshot->rows);
}
