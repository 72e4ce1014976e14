/*
 * Follows the expressions of indexes and of extended statistics into the functions that they call.
 * The functions' text is read, and none of them is run.  So what is built at run time is not seen.
 */
#ifndef PREFLIGHT_EXPRESSIONS_H
#define PREFLIGHT_EXPRESSIONS_H

#include "server/cluster_query.h"

/*
 * Appends "WITH RECURSIVE" and these tables, as one line, for a database of any major:
 *
 *   uses (classid, objid, root)        an index or statistics object names the function "root"
 *   reached (root, func, has_path)     "root" leads to "func"; one on the way sets search_path
 *   words (func, lead, space, name, called)
 *                                      a name in the text of "func", with its schema or NULL;
 *                                      "lead" is a "::", "from", "join" or "collate" before it
 *   unfound (root, func, name, space)  "func" names an object of the schema "space" in a way that
 *                                      fails under the search path of maintenance commands
 */
void expressions_add_tables(Buf *sql);

/* The server options under which a query with those tables is quick. */
const char *expressions_options(const Cluster *cluster);

/* Like cluster_query(), with those options. */
bool expressions_ask(const Cluster *cluster, const char *database, const char *sql, Rows *rows,
                     Error *error) MUST_CHECK;

/*
 * An aggregate over "unfound u": the commands that give those functions a search path, or NULL.
 */
#define EXPRESSIONS_REMEDY                                                                         \
    "string_agg(DISTINCT concat('ALTER FUNCTION ', u.func::regprocedure, ' SET search_path = ',"   \
    " (SELECT string_agg(DISTINCT quote_ident(space), ', ') FROM unfound"                          \
    " WHERE root = u.root), ', pg_temp;'), ' ') FILTER (WHERE u.func IS NOT NULL)"

#endif
