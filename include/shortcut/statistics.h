/*
 * Planner statistics, read in one pass and imported set-based.
 *
 * pg_dump 18 looks statistics up by table name, which is quadratic when many schemas share
 * their table names.  The queries here give the same values as rows of COPY text, each starting
 * with the letter of its section and the OID of its table.
 */
#ifndef SHORTCUT_STATISTICS_H
#define SHORTCUT_STATISTICS_H

#include "base/major.h"
#include "shortcut/statistics_rows.h"

/* Appends the queries for the old server.  "dumped" selects, as (oid), the dumped relations. */
void statistics_export(Major old_major, Major new_major, const char *dumped, Buf *out);

/* The same for extended statistics, which only a new major with FEATURE_EXTENDED_TRANSFER takes. */
void statistics_export_extended(Major old_major, const char *dumped, Buf *out);

/* Appends the statement that imports these rows, which are lines of one section. */
void statistics_import(Major old_major, Major new_major, char section, Span rows, Buf *out);

#endif
