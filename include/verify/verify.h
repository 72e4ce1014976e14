/* Compares one class of facts, row by row, with the survey of the old database. */
#ifndef VERIFY_VERIFY_H
#define VERIFY_VERIFY_H

#include "io/connection.h"
#include "verify/survey.h"

typedef struct Difference {
    const FactClass *class;
    uint64_t key;
    bool unsurveyed; /* no row of the survey is involved */
    Error error;     /* names the object */
} Difference;

/* Those of one class are adjacent, and in the order of their keys. */
typedef VEC(Difference) Differences;

void differences_free(Differences *differences);

typedef struct Check {
    const FactClass *class;
    Comparison comparison;
    const Survey *survey;
    size_t most; /* differences to look for */
    SurveyCursor expected;
    Differences found; /* one for each key; the caller frees them */
} Check;

void check_begin(Check *check, const FactClass *class, const Survey *survey, size_t most);
void check_row(Check *check, Span row);

/* After the last row.  Fails only if the survey could not be read. */
bool check_end(Check *check, Error *error) MUST_CHECK;

/*
 * On a live server, traffic between the survey and the dump causes differences too.  The survey
 * must have ended before the dump began.  This reads the facts once more, and removes each
 * difference that a change since the survey may explain.
 */
bool verify_confirm(Differences *differences, const Endpoint *live, const char *survey_path,
                    Error *error) MUST_CHECK;

#endif
