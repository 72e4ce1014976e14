#include "plan/session.h"

#include "base/quote.h"

/* pg_restore leaves idle_session_timeout alone, but then its connection is never idle. */
static void add_no_timeouts(Major major, Buf *out)
{
    buf_add_text(out, "SET statement_timeout = 0;");
    if (major_has(major, FEATURE_IDLE_SESSION_TIMEOUT))
        buf_add_text(out, "SET idle_session_timeout = 0;");
    if (major_has(major, FEATURE_TRANSACTION_TIMEOUT))
        buf_add_text(out, "SET transaction_timeout = 0;");
}

void session_plain(Major major, Buf *out)
{
    add_no_timeouts(major, out);
    buf_add_text(out, "SET search_path = ''; SET standard_conforming_strings = on;"
                      "SELECT pg_catalog.set_config('client_encoding',"
                      " pg_catalog.getdatabaseencoding()::pg_catalog.text, false);\n");
}

void session_for_restore(const Archive *archive, Major major, Buf *out)
{
    (archive ? add_no_timeouts : session_plain)(major, out);
    buf_add_text(out, "SET lock_timeout = 0; SET idle_in_transaction_session_timeout = 0;"
                      "SET check_function_bodies = false; SET xmloption = content;"
                      "SET client_min_messages = warning; SET row_security = off;\n");
    if (archive == NULL)
        return;
    buf_add_text(out, "SET client_encoding = ");
    quote_literal(out, span_of(archive->encoding));
    buf_add_text(out, archive->standard_strings ? "; SET standard_conforming_strings = on;\n"
                                                : "; SET standard_conforming_strings = off;"
                                                  "SET escape_string_warning = off;\n");
    if (archive->search_path_sql != NULL)
        buf_format(out, "%s\n", archive->search_path_sql);
}

/* The catalogs were analyzed while empty, and one full scan for each row would be quadratic. */
void session_for_lookups(Buf *out)
{
    buf_add_text(out, "SET jit = off; SET enable_seqscan = off; SET enable_bitmapscan = off;"
                      "SET enable_hashjoin = off; SET enable_mergejoin = off;\n");
}

/*
 * Whole catalogs are joined, and stale statistics must not turn that into nested loops.  In a
 * small database, merely considering merge joins costs a good part of the queries' time.
 */
static void add_scans(Major major, Buf *out)
{
    buf_add_text(out, "SET ROLE NONE; SET temp_file_limit = -1; SET work_mem = '64MB';"
                      "SET enable_nestloop = off; SET enable_mergejoin = off;"
                      "SET enable_bitmapscan = on; SET enable_seqscan = on;"
                      "SET enable_hashjoin = on; SET enable_hashagg = on;"
                      "SET DateStyle = ISO; SET IntervalStyle = postgres;"
                      "SET extra_float_digits = 3;\n");
    if (major_has(major, FEATURE_PARALLEL_QUERY))
        buf_add_text(out, "SET max_parallel_workers_per_gather = 0;\n");
    if (major_has(major, FEATURE_JIT))
        buf_add_text(out, "SET jit = off;\n");
}

void session_for_statistics(Major major, Buf *out)
{
    add_scans(major, out);
    buf_add_text(out, "SET quote_all_identifiers = on;\n");
}

void session_for_facts(Major major, Buf *out)
{
    add_scans(major, out);
    buf_add_text(out, "SET TIME ZONE 0; SET bytea_output = hex; SET lc_monetary = 'C';"
                      "SET quote_all_identifiers = off;\n");
}
