/* Statements that give the staged catalogs the listed values of a census that has been proved. */
#ifndef SWITCH_LAST_VALUES_H
#define SWITCH_LAST_VALUES_H

#include "proof/proof.h"
#include "replication/replication_state.h"

/*
 * Adds none if nothing but statistics and frozen XIDs has moved on, since earlier ones are still
 * true.  The statements open no file of a user's relation.
 */
void last_values_write(const Proof *proof, bool transfers_object_metadata, ReplicationState *out);

#endif
