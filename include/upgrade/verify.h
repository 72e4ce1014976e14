/* Compares one class of facts in the new database, row by row, with the survey of the old. */
#ifndef UPGRADE_VERIFY_H
#define UPGRADE_VERIFY_H

#include "upgrade/survey.h"

typedef struct Check {
    const FactClass *class;
    const Survey *survey;
    const char *database;
    SurveyCursor expected;
    Error error; /* the first difference */
} Check;

void check_begin(Check *check, const FactClass *class, const Survey *survey, const char *database);
void check_row(Check *check, Span row);

/* After the last row.  Frees the check; on a difference, sets an error that names the object. */
bool check_end(Check *check, Error *error) MUST_CHECK;

#endif
