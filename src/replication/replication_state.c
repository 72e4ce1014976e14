#include "replication/replication_state.h"

#include <stdlib.h>

#include "base/file.h"
#include "base/path.h"
#include "base/quote.h"
#include "base/sql.h"

/* Every query gives these columns.  A row of the last two kinds has no statement. */
enum {
    KIND, /* "slot", "origin", "subscription", "unfinished" or "subscriber" */
    NAME,
    DATABASE,
    STATEMENT,
};

/* Each query writes statements for the new server, with the old server's format(). */
/* clang-format off */
static const char slots_query[] =
    "SELECT 'slot'::text, concat(slot_name), concat(database),"
    " format('SELECT pg_create_logical_replication_slot(%L, %L, false, %L) WHERE NOT EXISTS"
    " (SELECT FROM pg_replication_slots WHERE slot_name = %1$L)', slot_name, plugin,"
    " coalesce(" SQL_FIELD("s", "two_phase") ", 'false'))"
    " FROM pg_replication_slots s WHERE slot_type = 'logical' AND " SQL_SLOT_IS_LASTING("s")
    " AND " SQL_FIELD("s", "wal_status") " IS DISTINCT FROM 'lost'";

/* An origin that has moved since is left alone, since moving it back would repeat changes. */
#define ADVANCE(origin) \
    "SELECT pg_replication_origin_advance(" origin ", %2$L) FROM pg_replication_origin" \
    " WHERE roname = " origin " AND pg_replication_origin_progress(roname, false) IS NULL"

/* The server names the origins of subscriptions and of their tables by OIDs. */
static const char origins_query[] =
    "SELECT 'origin'::text, roname, 'template1'::text,"
    " format('SELECT pg_replication_origin_create(%1$L) WHERE pg_replication_origin_oid(%1$L) IS NULL;"
    ADVANCE("%1$L") "', roname, coalesce(remote_lsn, '0/0'))"
    " FROM pg_replication_origin LEFT JOIN pg_replication_origin_status ON local_id = roident"
    " WHERE roname !~ '^pg_[0-9]+(_[0-9]+)?$'";

static const char subscribers_query[] =
    "SELECT DISTINCT 'subscriber'::text, ''::text, concat(datname), ''::text"
    " FROM pg_subscription JOIN pg_database d ON d.oid = subdbid";

/*
 * A subscription has another OID in the new cluster, but its tables keep theirs.  The catalogs are
 * written directly, because ALTER SUBSCRIPTION would fire event triggers.
 */
#define NEW_SUBSCRIPTION \
    "(SELECT oid FROM pg_subscription WHERE subname = %1$L AND subdbid = " SQL_THIS_DATABASE ")"

static const char subscriptions_query[] =
    "SELECT 'subscription'::text, concat(subname), concat(current_database()), format($$"
    "INSERT INTO pg_subscription_rel (srsubid, srrelid, srsubstate, srsublsn)"
    " SELECT " NEW_SUBSCRIPTION ", * FROM unnest(%3$L::oid[], %4$L::\"char\"[], %5$L::pg_lsn[])"
    " WHERE NOT EXISTS (SELECT FROM pg_subscription_rel WHERE srsubid = " NEW_SUBSCRIPTION ");"
    ADVANCE("concat('pg_', " NEW_SUBSCRIPTION ")") ";"
    "UPDATE pg_subscription SET subenabled = %6$L WHERE oid = " NEW_SUBSCRIPTION "$$,"
    " subname, coalesce(remote_lsn, '0/0'), tables, states, positions, subenabled)"
    " FROM pg_subscription s"
    " LEFT JOIN pg_replication_origin_status ON external_id = concat('pg_', s.oid),"
    " LATERAL (SELECT array_agg(srrelid), array_agg(srsubstate), array_agg(srsublsn)"
    " FROM pg_subscription_rel WHERE srsubid = s.oid AND srsubstate IN ('i', 'r'))"
    " r (tables, states, positions) WHERE subdbid = " SQL_THIS_DATABASE
    " UNION ALL SELECT 'unfinished', format('table %s of subscription \"%s\" in database \"%s\"',"
    " srrelid::regclass, subname, current_database()), '', ''"
    " FROM pg_subscription_rel JOIN pg_subscription s ON s.oid = srsubid"
    " WHERE srsubstate NOT IN ('i', 'r')";
/* clang-format on */

static void keep_row(ReplicationState *state, const Rows *rows, size_t row)
{
    const char *kind = rows_text(rows, row, KIND);

    args_add(text_is(kind, "slot")           ? &state->slots
             : text_is(kind, "origin")       ? &state->origins
             : text_is(kind, "subscription") ? &state->subscriptions
                                             : &state->unfinished,
             rows_text(rows, row, NAME));
    if (!text_is_empty(rows_text(rows, row, STATEMENT)))
        vec_push(
            &state->statements,
            ((ReplicationStatement){arena_strdup(&state->arena, rows_text(rows, row, DATABASE)),
                                    arena_strdup(&state->arena, rows_text(rows, row, STATEMENT))}));
}

static bool read_subscriptions(ReplicationState *state, const Endpoint *old, const char *database,
                               Error *error)
{
    Rows rows = {0};
    bool ok = query_one(old, database, subscriptions_query, &rows, error);

    for (size_t i = 0; i < rows.count; i++)
        keep_row(state, &rows, i);
    rows_free(&rows);
    return ok;
}

static void add_query(Buf *sql, bool wanted, const char *query)
{
    if (wanted) {
        buf_separate(sql, " UNION ALL ");
        buf_add_text(sql, query);
    }
}

bool replication_state_read(ReplicationState *state, const Endpoint *old, Major old_major,
                            Error *error)
{
    bool left_behind = !major_has(old_major, FEATURE_SLOT_TRANSFER);
    Rows rows = {0};
    Buf sql = {0};

    /* Origins came in the same major as pg_file_settings. */
    add_query(&sql, major_has(old_major, FEATURE_FILE_SETTINGS), origins_query);
    add_query(&sql, left_behind && major_has(old_major, FEATURE_REPLICATION_SLOTS), slots_query);
    add_query(&sql, left_behind && major_has(old_major, FEATURE_LOGICAL_REPLICATION),
              subscribers_query);
    replication_state_free(state);

    bool ok = sql.length == 0 || query_one(old, "template1", sql.data, &rows, error);
    for (size_t i = 0; ok && i < rows.count; i++) {
        if (text_is(rows_text(&rows, i, KIND), "subscriber"))
            ok = read_subscriptions(state, old, rows_text(&rows, i, DATABASE), error);
        else
            keep_row(state, &rows, i);
    }
    rows_free(&rows);
    buf_free(&sql);
    return ok;
}

bool replication_state_restore(const ReplicationState *state, const Endpoint *new, Error *error)
{
    vec_each (statement, &state->statements)
        if (!query_one(new, statement->database, statement->sql, NULL, error))
            return error_prefix(error, "could not restore the state of logical replication: ");
    return true;
}

static void add_variable(Buf *script, const char *name, const char *value)
{
    buf_format(script, "%s=", name);
    quote_shell(script, value);
    buf_add_char(script, '\n');
}

static const char script_start[] =
    "PGHOST=$(mktemp -d) PGPORT=50431 PGCLIENTENCODING=SQL_ASCII\n"
    "PGOPTIONS='-c search_path= " QUERY_AS_SUPERUSER "'\n"
    "export PGHOST PGPORT PGUSER PGCLIENTENCODING PGOPTIONS\n"
    "echo 'local all all trust' >\"$PGHOST/pg_hba.conf\"\n"
    "\"$bindir/pg_ctl\" start -s -D \"$directory\" -l \"$PGHOST/log\" -o \"$options -b -p $PGPORT"
    " -c listen_addresses= -k $PGHOST -c hba_file=$PGHOST/pg_hba.conf"
    " -c synchronous_standby_names= -c max_logical_replication_workers=0"
    " -c archive_command= -c archive_library=\" ||\n"
    "    { cat \"$PGHOST/log\" >&2; exit 1; }\n"
    "trap '\"$bindir/pg_ctl\" stop -s -D \"$directory\"; rm -r \"$PGHOST\"' EXIT\n"
    "run() {\n"
    "    printf '%s;\\n' \"$2\" | PGDATABASE=$1 \"$bindir/psql\" -Xq -v ON_ERROR_STOP=1 -o /dev/null\n"
    "}\n";

bool replication_state_write_script(const ReplicationState *state, const Cluster *new,
                                    const char *path, Error *error)
{
    Buf script = {0};

    buf_add_text(&script, "#!/bin/sh\n"
                          "# Restores the state of logical replication that pg_upgrade leaves "
                          "behind.\n# Run it before the new server is started for its clients.\n"
                          "set -e\n");
    add_variable(&script, "bindir", new->bindir);
    add_variable(&script, "directory", new->directory);
    add_variable(&script, "options", new->options);
    if (new->endpoint.user != NULL)
        add_variable(&script, "PGUSER", new->endpoint.user);
    buf_add_text(&script, script_start);
    vec_each (statement, &state->statements) {
        buf_add_text(&script, "run ");
        quote_shell(&script, statement->database);
        buf_add_char(&script, ' ');
        quote_shell(&script, statement->sql);
        buf_add_char(&script, '\n');
    }
    buf_add_text(&script,
                 "rm -- \"$0\"\necho 'The state of logical replication has been restored.'\n");

    bool ok = file_replace_durably(path, buf_span(&script), 0700, error);
    buf_free(&script);
    return ok;
}

void replication_state_free(ReplicationState *state)
{
    free(state->statements.items);
    args_free(&state->slots);
    args_free(&state->subscriptions);
    args_free(&state->origins);
    args_free(&state->unfinished);
    arena_free(&state->arena);
    *state = (ReplicationState){0};
}
