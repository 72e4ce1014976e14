/*
 * The stand-ins of a lasting wrap directory, which have no parent.  They share what they must
 * through files in pg_upgrade's directory of dumps.
 */
#ifndef STANDIN_WRAPPED_H
#define STANDIN_WRAPPED_H

#include "base/major.h"
#include "base/settings.h"
#include "cluster/wrapdir.h"
#include "standin/call.h"

/* Whether the call is one for the functions below, and not for the real program as it is. */
bool wrapped_takes(const Wrap *wrap, const Call *call);

/* Builds the real command for a CALL_START, and says whether it has the server's tuning. */
bool wrapped_start(const Wrap *wrap, const Call *call, const Settings *settings, Args *command,
                   bool *tuned, Error *error) MUST_CHECK;

/* Does the work of a CALL_DUMP or a CALL_RESTORE. */
bool wrapped_serve(const Wrap *wrap, const Call *call, Major major, const Settings *settings,
                   Error *error) MUST_CHECK;

#endif
