/*
 * What an upgrade leaves to be done in a database: extensions to update, indexes to rebuild, and
 * functions that would keep ANALYZE from working.
 */
#ifndef PREFLIGHT_FOLLOW_UP_H
#define PREFLIGHT_FOLLOW_UP_H

#include "base/major.h"
#include "base/map.h"
#include "report/report.h"
#include "server/cluster_query.h"

/* Set the first three, and the rest to zero. */
typedef struct FollowUp {
    const Cluster *new;
    Report *report;
    bool rebuilds_indexes; /* the caller does, so they get no warning */

    /* What the new cluster has said of each version of an extension. */
    VEC(Rows) answers;
    Map by_question;
} FollowUp;

/*
 * Appends a query for expressions_ask() and a database of the old cluster.  It gives five columns
 * of text.  If the new cluster cannot be asked, it fails but still appends a query.
 */
bool follow_up_query(const FollowUp *follow_up, Major old_major, Buf *out, Error *error) MUST_CHECK;

/* Adds a warning if that row needs one.  Its columns begin at "first". */
bool follow_up_judge(FollowUp *follow_up, const char *database, const Rows *rows, size_t row,
                     size_t first, Error *error) MUST_CHECK;

void follow_up_free(FollowUp *follow_up);

#endif
