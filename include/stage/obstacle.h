/* What keeps a staged database from being brought up to date, so that it is restored again. */
#ifndef STAGE_OBSTACLE_H
#define STAGE_OBSTACLE_H

#include "archive/archive.h"
#include "base/major.h"

/* Why a database like this can never be reused, as a clause; or NULL. */
const char *obstacle_find(const Archive *archive, Major major);

#endif
