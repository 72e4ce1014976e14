/*
 * What follows the schema in a new database: the survey's statistics are imported, the catalogs
 * analyzed, and the survey's facts verified.  It is the same after a replay and after stock
 * pg_restore.
 *
 * Nothing here or elsewhere may VACUUM in the new cluster.  Until every database exists with its
 * old datfrozenxid, any VACUUM may truncate the pg_xact that pg_upgrade has copied.
 */
#ifndef ENGINE_POST_RESTORE_H
#define ENGINE_POST_RESTORE_H

#include "engine/engine.h"
#include "verify/survey.h"

typedef enum PostPhase {
    POST_TABLE_STATISTICS, /* the only phase that may run before the schema is complete */
    POST_INDEX_STATISTICS,
    POST_EXTENDED_STATISTICS,
    POST_RELATION_STATISTICS,
    POST_PREPARE,
    POST_VERIFY,
    POST_DONE,
} PostPhase;

typedef struct PostRestore {
    Database *database;
    void (*progress)(struct PostRestore *post);                   /* after each job that succeeds */
    void (*failed)(struct PostRestore *post, const Error *error); /* after each other */
    bool strict;            /* a difference fails it even under --verify=warn */
    bool lenient;           /* what would fail it is only reported */
    const Map *only_tables; /* by OID: those whose statistics are imported; NULL for all */
    Buf epilogue;           /* the replay's, to run before the checks */

    PostPhase phase;
    size_t running;
    Survey survey;
    SurveyCursor statistics;
    size_t next_class;
    Buf import_session;
    Buf verify_session;
} PostRestore;

/* Loads the survey.  "database" and the callbacks must be set. */
bool post_restore_init(PostRestore *post, Error *error) MUST_CHECK;
void post_restore_free(PostRestore *post);

/* Jobs of phases after "last" are not offered. */
Demand post_restore_demand(const PostRestore *post, PostPhase last);
Job *post_restore_next(PostRestore *post) NEVER_NULL;

/* Whether every job of the phases up to "last" has succeeded. */
bool post_restore_is_past(const PostRestore *post, PostPhase last);

#endif
