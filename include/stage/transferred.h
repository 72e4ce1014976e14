/*
 * The files that pg_upgrade replaces with the old cluster's.  They are empty tables and indexes, so
 * a stage keeps one of each content, and lists the others for a fix that needs them.
 */
#ifndef STAGE_TRANSFERRED_H
#define STAGE_TRANSFERRED_H

#include "base/major.h"
#include "base/map.h"
#include "io/query.h"

/* Replaces "files" with a row for each of one restored database. */
bool transferred_list(const Endpoint *endpoint, const char *database, Rows *files,
                      Error *error) MUST_CHECK;

/*
 * Appends a query with a row for each relation that has a file: whether that is transferred, its
 * tablespace, its database and its number.
 */
void transferred_classify(Major old_major, Major new_major, Buf *out);

/*
 * Before the transfer, and after a checkpoint: links one file of each content into the new
 * directory "aside", and appends a line to "omitted" for each other.
 */
bool transferred_set_aside(const char *datadir, const Rows *files, size_t page_size,
                           const char *aside, Buf *omitted, Error *error) MUST_CHECK;

/* After the transfer: removes all of them from the stopped cluster, and puts those back. */
bool transferred_undo(const char *datadir, const Rows *files, const char *aside,
                      Error *error) MUST_CHECK;

/* Copies back one tablespace's omitted files: those of these tables, by OID, or with NULL all. */
bool transferred_bring_back(const char *directory, const char *tablespace, Span omitted,
                            const Map *tables, Error *error) MUST_CHECK;

#endif
