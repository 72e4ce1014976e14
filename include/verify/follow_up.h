/* What an upgrade leaves to be done in a database: extensions to update, indexes to rebuild. */
#ifndef VERIFY_FOLLOW_UP_H
#define VERIFY_FOLLOW_UP_H

#include "base/major.h"
#include "base/map.h"
#include "cluster/cluster.h"
#include "report/report.h"

/* Set the first two, and the rest to zero. */
typedef struct FollowUp {
    const Cluster *new;
    Report *report;

    Rows versions; /* of the new cluster's extensions and collations, once they are needed */
    Map by_name;
} FollowUp;

/* Appends a query for a database of the old cluster.  It gives five columns of text. */
void follow_up_query(Major old_major, Buf *out);

/* Adds a warning if that row needs one.  Its columns begin at "first". */
bool follow_up_judge(FollowUp *follow_up, const char *database, const Rows *rows, size_t row,
                     size_t first, Error *error) MUST_CHECK;

void follow_up_free(FollowUp *follow_up);

#endif
