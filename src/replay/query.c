#include "replay/query.h"

#include <libpq-fe.h>
#include <stdlib.h>

static void ignore_notice(void *context, const char *message)
{
}

static bool execute(PGconn *pq, const char *sql, Rows *rows)
{
    PGresult *result = PQexec(pq, sql);
    bool ok =
        PQresultStatus(result) == PGRES_TUPLES_OK || PQresultStatus(result) == PGRES_COMMAND_OK;

    if (ok && rows != NULL) {
        rows_free(rows);
        rows->columns = (size_t)PQnfields(result);
        rows->count = (size_t)PQntuples(result);
        for (int row = 0; row < PQntuples(result); row++)
            for (int column = 0; column < PQnfields(result); column++)
                args_add(&rows->values, PQgetvalue(result, row, column));
    }
    PQclear(result);
    return ok;
}

bool query_run(const Endpoint *endpoint, const char *database, const char *const *queries,
               Rows *rows, Error *error)
{
    PGconn *pq = connection_begin(endpoint, database, true);
    bool ok = PQstatus(pq) == CONNECTION_OK;

    PQsetNoticeProcessor(pq, ignore_notice, NULL);
    ok = ok && execute(pq, connection_plain_session, NULL);
    for (; ok && *queries != NULL; queries++)
        ok = execute(pq, *queries, rows);
    if (!ok)
        error_set(error, "could not query database \"%s\": %s", PQdb(pq) ? PQdb(pq) : database,
                  PQerrorMessage(pq));
    PQfinish(pq);
    return ok;
}

bool query_one(const Endpoint *endpoint, const char *database, const char *sql, Rows *rows,
               Error *error)
{
    return query_run(endpoint, database, (const char *[]){sql, NULL}, rows, error);
}

const char *rows_text(const Rows *rows, size_t row, size_t column)
{
    return row < rows->count && column < rows->columns
               ? rows->values.items[row * rows->columns + column]
               : "";
}

uint64_t rows_number(const Rows *rows, size_t row, size_t column)
{
    return strtoull(rows_text(rows, row, column), NULL, 10);
}

void rows_free(Rows *rows)
{
    args_free(&rows->values);
    *rows = (Rows){0};
}
