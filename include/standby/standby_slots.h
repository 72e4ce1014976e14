/* The replication slots on a standby itself, none of which an upgrade carries over. */
#ifndef STANDBY_STANDBY_SLOTS_H
#define STANDBY_STANDBY_SLOTS_H

/* Prints, for each slot of the stopped standby, whether the operator is to create it again. */
void standby_slots_advise(const char *datadir);

#endif
