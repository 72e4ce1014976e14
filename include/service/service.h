/* Pausing, stopping, starting and resuming: by the operator's commands, pg_ctlcluster or pg_ctl. */
#ifndef SERVICE_SERVICE_H
#define SERVICE_SERVICE_H

#include "base/settings.h"
#include "io/capture.h"
#include "io/process.h"
#include "server/cluster_query.h"
#include "service/debian.h"
#include "service/start_options.h"

typedef struct Service {
    /* Set by the caller. */
    const Settings *settings;
    const Cluster *old;
    const Cluster *new;
    const char *private_directory;
    Report *report;
    Debian *debian; /* or NULL */
    StartOptions options;

    /* Of the server that serves, or did last. */
    const Cluster *serving;
    Endpoint endpoint;

    const char *log;     /* the old server's, if its output goes to a file */
    const char *new_log; /* the new server's, if pg_ctl has started it */
    Arena arena;
} Service;

/*
 * Finds the running old server, and refuses one that something else would start again.  It checks
 * the commands too, but runs none of them.
 */
bool service_open(Service *service, Error *error) MUST_CHECK;

/* Only the check of the commands, for an old server that is stopped. */
bool service_check_commands(Service *service, Error *error) MUST_CHECK;

/* Adds the variables that an operator's command gets. */
void service_set_facts(const Service *service, Args *environment);

/* Gives way to a signal, and to the time limit. */
bool service_pause(Service *service, Error *error) MUST_CHECK;

/* Succeeds only if the old cluster is cleanly shut down.  "tick" is called while that takes. */
bool service_stop(Service *service, CaptureTick tick, Error *error) MUST_CHECK;

/*
 * Starts either cluster, and waits until its server answers.  A start command may fail although its
 * server has come up, which is only a warning.
 */
bool service_start(Service *service, const Cluster *cluster, Error *error) MUST_CHECK;

/* Only the wait. */
bool service_await(Service *service, const Cluster *cluster, Error *error) MUST_CHECK;

/* Once the new server has run: takes the old cluster out of Debian's way.  Trouble is a warning. */
void service_conclude(Service *service);

/* There must be a ready command.  It gives way to a signal. */
bool service_ready(Service *service, Error *error) MUST_CHECK;

bool service_resume(Service *service, Error *error) MUST_CHECK;

void service_free(Service *service);

#endif
