/* Whether a kit fits a standby.  Nothing is changed. */
#ifndef STANDBY_STANDBY_PROOF_H
#define STANDBY_STANDBY_PROOF_H

#include "kit/kit.h"
#include "server/cluster_query.h"

/* That it is a standby of the kit's cluster.  Its server may be running. */
bool standby_proof_of_cluster(const Cluster *old, const KitManifest *kit, Error *error) MUST_CHECK;

/* That, and that it was shut down after replaying exactly the old primary's last checkpoint. */
bool standby_proof_of_files(const Cluster *old, const KitManifest *kit, Error *error) MUST_CHECK;

/* Before the kit is unpacked: that the new programs are of its major. */
bool standby_proof_of_version(const Cluster *new, const KitManifest *kit, Error *error) MUST_CHECK;

/* Afterwards: that they were built like the primary's, as far as the files depend on that. */
bool standby_proof_of_build(const Cluster *new, const char *private_directory,
                            Error *error) MUST_CHECK;

/* Sets the error for a server that should have been stopped, and returns false. */
bool standby_proof_refuse_running(const Cluster *old, Error *error);

#endif
