#include "replication/replication_state.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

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

#define CREATE_SLOT "SELECT pg_create_logical_replication_slot"

/* Each query writes statements for the new server, with the old server's format(). */
/* clang-format off */
static const char slots_query[] =
    "SELECT 'slot'::text, concat(slot_name), concat(database),"
    " format('" CREATE_SLOT "(%L, %L, false, %L) WHERE NOT EXISTS"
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

/* Here the kind is "slot", "invalid" or "origin". */
static const char transferred_query[] =
    "SELECT CASE WHEN invalidation_reason IS NULL THEN 'slot' ELSE 'invalid' END, concat(slot_name),"
    " concat(database), format('" CREATE_SLOT "(%L, %L, false, %L, %L)', slot_name, plugin,"
    " two_phase, failover) FROM pg_replication_slots WHERE slot_type = 'logical' AND NOT temporary"
    " UNION ALL SELECT 'origin', concat(subname), concat(datname),"
    " format($$" ADVANCE("concat('pg_', " NEW_SUBSCRIPTION ")") "$$, subname, remote_lsn)"
    " FROM pg_subscription s JOIN pg_database d ON d.oid = subdbid"
    " JOIN pg_replication_origin_status ON external_id = concat('pg_', s.oid)";
/* clang-format on */

/* In a slot's file, after a header of four words and the name.  It is 0 for a physical slot. */
#define SLOT_DATABASE_OFFSET 80

void replication_state_add(ReplicationState *state, const char *database, const char *sql)
{
    vec_push(&state->statements, ((ReplicationStatement){arena_strdup(&state->arena, database),
                                                         arena_strdup(&state->arena, sql)}));
}

static void keep_row(ReplicationState *state, const Rows *rows, size_t row)
{
    const char *kind = rows_text(rows, row, KIND);

    args_add(text_is(kind, "slot")           ? &state->slots
             : text_is(kind, "origin")       ? &state->origins
             : text_is(kind, "subscription") ? &state->subscriptions
                                             : &state->unfinished,
             rows_text(rows, row, NAME));
    if (!text_is_empty(rows_text(rows, row, STATEMENT)))
        replication_state_add(state, rows_text(rows, row, DATABASE),
                              rows_text(rows, row, STATEMENT));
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

bool replication_state_has_slots(const char *datadir)
{
    Arena arena = {0};
    const char *directory = path_join(&arena, datadir, "pg_replslot");
    Args slots = {0};
    bool found = !file_list(directory, &slots);

    vec_each (slot, &slots) {
        uint32_t database = 1;
        Buf state = {0};

        if (file_read_in(path_join(&arena, directory, *slot), "state", &state) &&
            state.length >= SLOT_DATABASE_OFFSET + sizeof(database))
            memcpy(&database, state.data + SLOT_DATABASE_OFFSET, sizeof(database));
        found |= database != 0;
        buf_free(&state);
    }
    args_free(&slots);
    arena_free(&arena);
    return found;
}

static bool has_caught_up(const Endpoint *old, const char *database, const char *slot, Error *error)
{
    Rows rows = {0};
    Buf sql = {0};

    buf_add_text(&sql, "SELECT binary_upgrade_logical_slot_has_caught_up(");
    quote_literal(&sql, span_of(slot));
    buf_add_char(&sql, ')');

    bool ok = query_one(old, database, sql.data, &rows, error) &&
              (text_is(rows_text(&rows, 0, 0), "t") ||
               error_set(error, "logical replication slot \"%s\" has not caught up", slot));
    rows_free(&rows);
    buf_free(&sql);
    return ok;
}

bool replication_state_read_transferred(ReplicationState *state, const Endpoint *old,
                                        Major old_major, Error *error)
{
    Rows rows = {0};

    if (!major_has(old_major, FEATURE_SLOT_TRANSFER))
        return true;

    /* From then on pg_upgrade checks slots in another way, and a subscriber may have one too. */
    if (major_has(old_major, FEATURE_DECODING_ON_DEMAND))
        return error_set(error, "the logical replication of PostgreSQL %s is left to pg_upgrade",
                         major_name(old_major).text);

    bool ok = query_one(old, "template1", transferred_query, &rows, error);
    for (size_t i = 0; ok && i < rows.count; i++) {
        const char *kind = rows_text(&rows, i, KIND);
        const char *name = rows_text(&rows, i, NAME);
        const char *database = rows_text(&rows, i, DATABASE);

        if (text_is(kind, "invalid"))
            ok = error_set(error, "logical replication slot \"%s\" is invalid", name);
        else if (text_is(kind, "slot"))
            ok = has_caught_up(old, database, name, error);
        replication_state_add(state, database, rows_text(&rows, i, STATEMENT));
    }
    rows_free(&rows);
    return ok;
}

bool replication_state_restore(const ReplicationState *state, const Endpoint *new, Error *error)
{
    vec_each (statement, &state->statements)
        if (!query_one(new, statement->database, statement->sql, NULL, error))
            return error_prefix(error, "could not complete the new cluster: ");
    return true;
}

static void add_variable(Buf *script, const char *name, const char *value)
{
    buf_format(script, "%s=", name);
    quote_shell(script, value);
    buf_add_char(script, '\n');
}

static const char script_start[] =
    "if \"$bindir/pg_ctl\" status -D \"$directory\" >/dev/null; then\n"
    "    echo 'The new server is running. Stop it, and run this script again.' >&2; exit 1\n"
    "fi\n"
    "grep -qF ' \"-b\"' \"$datadir/postmaster.opts\" || : >\"$0.late\"\n"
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
    "}\n"
    "create_slot() {\n"
    "    if [ -e \"$0.late\" ]; then gap=yes; else run \"$@\"; fi\n"
    "}\n";

/* A slot that is made after a client has written has a gap, which its consumer never notices. */
static const char script_end[] =
    "rm -f -- \"$0\" \"$0.late\"\n"
    "if [ -n \"$gap\" ]; then\n"
    "    echo 'The new server has been started before, so the logical slots were not created.' >&2\n"
    "    echo 'Synchronize their consumers again from the beginning. The rest is restored.' >&2\n"
    "    exit 1\n"
    "fi\n"
    "echo 'The new server may now be started.'\n";

bool replication_state_write_script(const ReplicationState *state, const Cluster *new, Error *error)
{
    Buf script = {0};

    replication_state_remove_script(new);
    if (state->statements.count == 0)
        return true;
    buf_add_text(&script, "#!/bin/sh\n"
                          "# Restores what pg_upgrade leaves behind of logical replication, and\n"
                          "# marks any indexes invalid that a cutover was about to rebuild.\n"
                          "# Run it after the upgrade, before the new server takes clients.\n"
                          "set -e\n");
    add_variable(&script, "bindir", new->bindir);
    add_variable(&script, "directory", new->directory);
    add_variable(&script, "datadir", new->datadir);
    add_variable(&script, "gap", "");
    add_variable(&script, "options", new->options);
    if (new->endpoint.user != NULL)
        add_variable(&script, "PGUSER", new->endpoint.user);
    buf_add_text(&script, script_start);
    vec_each (statement, &state->statements) {
        buf_add_text(&script,
                     text_starts_with(statement->sql, CREATE_SLOT) ? "create_slot " : "run ");
        quote_shell(&script, statement->database);
        buf_add_char(&script, ' ');
        quote_shell(&script, statement->sql);
        buf_add_char(&script, '\n');
    }
    buf_add_text(&script, script_end);

    char *path = mem_format("%s/" REPLICATION_SCRIPT, new->datadir);
    bool ok = file_replace_durably(path, buf_span(&script), 0700, error);
    buf_free(&script);
    free(path);
    return ok;
}

void replication_state_remove_script(const Cluster *new)
{
    char *path = mem_format("%s/" REPLICATION_SCRIPT, new->datadir);

    unlink(path);
    free(path);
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
