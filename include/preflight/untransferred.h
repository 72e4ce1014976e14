/*
 * Tables whose files pg_upgrade leaves behind, without a word.  They come out empty, or not at all.
 * No table is read: one counts as having rows if its file has a page.
 */
#ifndef PREFLIGHT_UNTRANSFERRED_H
#define PREFLIGHT_UNTRANSFERRED_H

#include "base/error.h"

/* The first column of the query's rows. */
#define UNTRANSFERRED_TAG "U"

/*
 * A query of one line for a database of the old cluster.  It gives five columns of text: the tag,
 * a schema, an extension or nothing, the tables, and nothing.  The extension is given only in the
 * system's schemas, where it may have a procedure of its own to carry the rows over.
 */
extern const char untransferred_query[];

/* Sets the error for one of those rows. */
void untransferred_explain(const char *database, const char *schema, const char *extension,
                           const char *tables, Error *error);

#endif
