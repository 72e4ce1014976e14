#include "cutover/indexes.h"

bool indexes_plan(Indexes *indexes, Error *error)
{
    return true;
}

bool indexes_read(Indexes *indexes, const Endpoint *old, Error *error)
{
    return true;
}

bool indexes_invalidate(Indexes *indexes, const Endpoint *new, Error *error)
{
    return true;
}

bool indexes_rebuild_before(Indexes *indexes, const Endpoint *new, Error *error)
{
    return true;
}

bool indexes_rebuild_after(Indexes *indexes, const Endpoint *new, Error *error)
{
    return true;
}

void indexes_free(Indexes *indexes)
{
}
