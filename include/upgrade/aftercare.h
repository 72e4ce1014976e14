/*
 * What follows the schema in a new database: the survey's statistics are imported, the catalogs
 * analyzed, and the survey's facts verified.  It is the same after a replay and after stock
 * pg_restore.
 *
 * Nothing here or elsewhere may VACUUM in the new cluster.  Until every database exists with its
 * old datfrozenxid, any VACUUM may truncate the pg_xact that pg_upgrade has copied.
 */
#ifndef UPGRADE_AFTERCARE_H
#define UPGRADE_AFTERCARE_H

#include "upgrade/engine.h"
#include "upgrade/survey.h"

typedef enum CareStage {
    CARE_TABLE_STATISTICS, /* the only stage that may run before the schema is complete */
    CARE_INDEX_STATISTICS,
    CARE_RELATION_STATISTICS,
    CARE_PREPARE,
    CARE_VERIFY,
    CARE_DONE,
} CareStage;

typedef struct Aftercare {
    Database *database;
    void (*progress)(struct Aftercare *care); /* after each job that succeeds */
    Buf epilogue;                             /* the replay's, to run before the checks */

    CareStage stage;
    size_t running;
    Survey survey;
    SurveyCursor statistics;
    size_t next_class;
    Buf import_session;
    Buf verify_session;
} Aftercare;

/* Loads the survey.  "database" and "progress" must be set. */
bool aftercare_init(Aftercare *care, Error *error) MUST_CHECK;
void aftercare_free(Aftercare *care);

/* Jobs of stages after "last" are not offered. */
Demand aftercare_demand(const Aftercare *care, CareStage last);
Job *aftercare_next(Aftercare *care) NEVER_NULL;

/* Whether every job of the stages up to "last" has succeeded. */
bool aftercare_is_past(const Aftercare *care, CareStage last);

#endif
