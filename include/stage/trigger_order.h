/*
 * Triggers fire in the order of their names, and those of constraints are named after their OIDs.
 * So after stock's restore, a table's keys fire in archive order.  A mend creates some of them
 * later than that, and then deals the table's names out again.
 */
#ifndef STAGE_TRIGGER_ORDER_H
#define STAGE_TRIGGER_ORDER_H

#include "stage/rework.h"

/* Appends the SQL to run after the last constraint is replayed; perhaps nothing. */
void trigger_order_restore(Rework *rework, Buf *out);

#endif
