/* What keeps a database out of a stage, whatever has or has not changed. */
#ifndef STAGE_OBSTACLE_H
#define STAGE_OBSTACLE_H

#include "archive/archive.h"
#include "base/major.h"

/* Why a database like this can never be reused, as a clause; or NULL. */
const char *obstacle_find(const Archive *archive, Major major);

#endif
