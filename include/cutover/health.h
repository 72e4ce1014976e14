/* Whether all that worked before a cutover works afterwards.  Each result goes into the report. */
#ifndef CUTOVER_HEALTH_H
#define CUTOVER_HEALTH_H

#include "report/report.h"
#include "server/cluster_query.h"

/* Set the report, and the rest to zero. */
typedef struct Health {
    Report *report;

    /* What worked on the old server. */
    bool archiving;
    Rows subscriptions;
    Rows consumers;
} Health;

/* Just before the outage. */
bool health_note(Health *health, const Cluster *old, Error *error) MUST_CHECK;

/* Waits until a transaction has committed, but no longer than the time limit. */
bool health_check_commit(Health *health, const Endpoint *new);

/* The other checks, which share one time limit.  "log" is the server's, or NULL. */
void health_check_services(Health *health, const Endpoint *new, const char *log);

/* Records a check, which has passed unless "failure" is set.  That is printed and cleared. */
void health_record(Health *health, const char *name, const char *success, Error *failure);

/* Sets the error if a check has failed. */
bool health_is_good(const Health *health, Error *error) MUST_CHECK;

void health_free(Health *health);

#endif
