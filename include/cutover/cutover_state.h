/* What the steps of a cutover share.  Each step returns false if it has set the error. */
#ifndef CUTOVER_CUTOVER_STATE_H
#define CUTOVER_CUTOVER_STATE_H

#include "cutover/followers.h"
#include "cutover/health.h"
#include "cutover/indexes.h"
#include "cutover/reserve.h"
#include "cutover/slots.h"
#include "replication/consumers.h"
#include "service/service.h"
#include "upgrade/upgrade.h"

typedef struct CutoverRequest {
    bool rehearse;
    bool check_only; /* it ends before the outage */
    Debian *debian;  /* or NULL */
    Args kept;       /* the names of the standbys that stay on the old version */
} CutoverRequest;

typedef struct Cutover {
    /* The command line's, with what the running old server has added.  A switch turns --swap into
     * --link.
     */
    UpgradeOptions options;

    CutoverRequest request;
    Report report;
    Service service;
    Upgrade upgrade;
    Switch to_stage;
    Standbys standbys;
    Followers followers;
    Slots slots;
    Consumers consumers;
    ShutdownHold hold;
    ReplicationState replication;
    Indexes indexes;
    Health health;
    Reserve reserve;

    /* What the expected outage follows from. */
    RehearsalReport rehearsal; /* the last one's figures */
    Error outdated; /* how the stage was behind the old server at the last look, if it was */
    uint64_t data_bytes;
    double copy_seconds;

    Buf output;    /* of pg_upgrade, since it was last put into the log */
    int catch_ups; /* rehearsals so far */
    bool paused;   /* the pause command has been tried, or would have been */
    bool upgraded;
    bool resumed;
    bool own_configuration; /* the operator has made or edited the new cluster's */
    int signal_number;
    Error error;
    Arena arena;
} Cutover;

#endif
