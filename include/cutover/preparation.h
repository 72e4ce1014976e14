/* All of a cutover that is done while the old server serves.  It leaves that one untouched. */
#ifndef CUTOVER_PREPARATION_H
#define CUTOVER_PREPARATION_H

#include "cutover/service.h"
#include "upgrade/run.h"

typedef struct CutoverSpec {
    RunSpec upgrade; /* as "upgrade" would take the same command line */
    bool rehearse;
} CutoverSpec;

typedef struct Preparation {
    /* Set by the caller.  "upgrade" is completed here, and its arguments are then the caller's. */
    RunSpec upgrade;
    bool rehearse;
    Service *service;
    Report *report;

    bool owns_stage;
    Arena arena;
} Preparation;

/* Refuses a standby, and finds the superuser's name.  It comes first. */
bool preparation_examine(Preparation *preparation, Error *error) MUST_CHECK;

/* Leaves a new cluster that pg_upgrade accepts, and a stage that is up to date. */
bool preparation_run(Preparation *preparation, Error *error) MUST_CHECK;

#endif
