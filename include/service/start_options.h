/* The options that the old server was started with, for the servers that follow it. */
#ifndef SERVICE_START_OPTIONS_H
#define SERVICE_START_OPTIONS_H

#include "report/report.h"
#include "server/cluster_query.h"

/* Each is shell text. */
typedef struct StartOptions {
    Buf old;         /* to start the old server again */
    Buf new;         /* to put the new one into service */
    Buf old_upgrade; /* for pg_upgrade's starts, which choose their own port and sockets */
    Buf new_upgrade;
} StartOptions;

/*
 * What the new version does not take is left out, with a warning.  If the configuration is
 * "copied", its files have the settings, and the new server gets no options.
 */
void start_options_read(StartOptions *options, const Cluster *old, const Cluster *new, bool copied,
                        const char *private_directory, Report *report);

/* Once the new cluster has its configuration: sees that clients find it where the old one was. */
bool start_options_keep_address(StartOptions *options, const Cluster *old, const Cluster *new,
                                Report *report, Error *error) MUST_CHECK;

void start_options_free(StartOptions *options);

#endif
