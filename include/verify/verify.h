/* Compares one class of facts, row by row, with the survey of the old database. */
#ifndef VERIFY_VERIFY_H
#define VERIFY_VERIFY_H

#include "io/connection.h"
#include "verify/survey.h"

typedef struct Difference {
    uint64_t key;
    Error error; /* names the object */
} Difference;

/* They are in the order of their keys. */
typedef VEC(Difference) Differences;

void differences_free(Differences *differences);

typedef struct Check {
    const FactClass *class;
    const Survey *survey;
    size_t most; /* differences to look for */
    SurveyCursor expected;
    Differences found; /* one for each key; the caller frees them */
} Check;

void check_begin(Check *check, const FactClass *class, const Survey *survey, size_t most);
void check_row(Check *check, Span row);

/* After the last row.  Fails only if the survey could not be read. */
bool check_end(Check *check, Error *error) MUST_CHECK;

#endif
