/*
 * Triggers fire in the order of their names, and those of constraints are named after their OIDs.
 * So after stock's restore, a table's keys fire in archive order.  A patch creates some of them
 * later than that, and then deals the table's names out again.
 */
#ifndef PATCH_TRIGGER_ORDER_H
#define PATCH_TRIGGER_ORDER_H

#include "patch/rework.h"

/* Appends the SQL to run after the last constraint is replayed; perhaps nothing. */
void trigger_order_restore(Rework *rework, Buf *out);

#endif
