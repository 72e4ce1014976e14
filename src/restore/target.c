#include "restore/target.h"

#include <string.h>
#include <unistd.h>

#include "base/quote.h"
#include "upgrade/server.h"

/* libpq's message, which is never translated. */
#define NO_PASSWORD "fe_sendauth: no password supplied"

/* This connection is among those counted, and is given back. */
static const char probe[] =
    "SELECT current_database(), current_setting('server_version_num'), current_setting('wal_level'),"
    " greatest(1, (SELECT sum(CASE name WHEN 'max_connections' THEN setting::int ELSE -setting::int END)"
    " FROM pg_settings WHERE name IN ('max_connections', 'superuser_reserved_connections', 'reserved_connections'))"
    " - (SELECT count(datid) FROM pg_stat_activity) + 1),"
    " greatest(0, current_setting('max_locks_per_transaction')::int8 * " SERVER_LOCK_SLOTS_SQL
    " - (SELECT count(*) FROM pg_locks))";

static void ask_for_password(Target *target)
{
    const char *password = getpass("Password: ");

    target->endpoint.password = arena_strdup(&target->arena, password ? password : "");
}

bool target_open(Target *target, Endpoint endpoint, Prompt prompt, const char *role, Error *error)
{
    Rows rows = {0};

    *target = (Target){.endpoint = endpoint};
    if (prompt == PROMPT_ALWAYS)
        ask_for_password(target);

    bool ok = query_one(&target->endpoint, "", probe, &rows, error);
    if (!ok && prompt == PROMPT_IF_NEEDED && strstr(error->message.data, NO_PASSWORD) != NULL) {
        error_clear(error);
        ask_for_password(target);
        ok = query_one(&target->endpoint, "", probe, &rows, error);
    }
    target->database = arena_strdup(&target->arena, rows_text(&rows, 0, 0));
    target->version = (int)rows_number(&rows, 0, 1);
    target->minimal_wal = text_is(rows_text(&rows, 0, 2), "minimal");
    target->free_connections = (size_t)rows_number(&rows, 0, 3);
    target->free_locks = rows_number(&rows, 0, 4);

    Buf sql = {0};
    if (role != NULL) {
        buf_add_text(&sql, "SET ROLE ");
        quote_identifier(&sql, role);
    }
    buf_add_text(&sql, "; SELECT spcname FROM pg_tablespace");
    ok = ok && query_one(&target->endpoint, "", sql.data, &rows, error);
    buf_free(&sql);
    for (size_t i = 0; ok && i < rows.count; i++)
        *map_slot(&target->tablespaces, span_of(rows_text(&rows, i, 0))) = 1;
    rows_free(&rows);
    return ok;
}

void target_free(Target *target)
{
    map_free(&target->tablespaces);
    arena_free(&target->arena);
}
