/* Pausing, stopping, starting and resuming: by the operator's commands, or else by pg_ctl. */
#ifndef CUTOVER_SERVICE_H
#define CUTOVER_SERVICE_H

#include "base/settings.h"
#include "cutover/start_options.h"
#include "io/capture.h"
#include "io/process.h"
#include "server/cluster_query.h"

typedef struct Service {
    /* Set by the caller. */
    const Settings *settings;
    const Cluster *old;
    const Cluster *new;
    const char *private_directory;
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

/* Gives way to a signal, and to the time limit. */
bool service_pause(Service *service, Error *error) MUST_CHECK;

/* Succeeds only if the old cluster is cleanly shut down.  "tick" is called while that takes. */
bool service_stop(Service *service, CaptureTick tick, Error *error) MUST_CHECK;

/* Starts either cluster, and waits until its server answers. */
bool service_start(Service *service, const Cluster *cluster, Error *error) MUST_CHECK;

/* Only the wait. */
bool service_await(Service *service, const Cluster *cluster, Error *error) MUST_CHECK;

/* There must be a ready command.  It gives way to a signal. */
bool service_ready(Service *service, Error *error) MUST_CHECK;

bool service_resume(Service *service, Error *error) MUST_CHECK;

void service_free(Service *service);

#endif
