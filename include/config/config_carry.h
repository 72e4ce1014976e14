/* Gives a new cluster that keeps its own configuration the old settings that it lacks. */
#ifndef CONFIG_CONFIG_CARRY_H
#define CONFIG_CONFIG_CARRY_H

#include "config/config_copy.h"

/*
 * They are added to postgresql.auto.conf, in place of those that an earlier call has added, and the
 * new server is started once to prove that it takes them.  No other file that exists is changed.  A
 * parameter that the two clusters set differently keeps its new value, and is named in a warning.
 */
bool config_carry(const ConfigCopy *copy, Error *error) MUST_CHECK;

#endif
