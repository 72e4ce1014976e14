/* The command "status". */
#ifndef STATE_STATUS_H
#define STATE_STATUS_H

#include "server/cluster_query.h"

/* Appends the answer for the operator, and writes it as JSON unless "report" is NULL. */
bool status_describe(const Cluster *old, const Cluster *new, const char *report, Buf *out,
                     Error *error) MUST_CHECK;

#endif
