/*
 * The survey of a database: the facts and statistics read from the old server, kept in a file
 * beside the archive.  Under a wrap directory it passes between unrelated processes.
 *
 * Format 2 is COPY text.  The first line is the header, the last is "end", and each other is a
 * row whose first byte names its section.  A section's rows are adjacent.
 */
#ifndef VERIFY_SURVEY_H
#define VERIFY_SURVEY_H

#include <stdio.h>

#include "base/error.h"
#include "verify/facts.h"

#define SURVEY_SUFFIX ".survey"

typedef struct SurveyWriter {
    FILE *file;
    const char *path;
} SurveyWriter;

bool survey_create(SurveyWriter *writer, const char *path, const char *database,
                   const FactScope *scope, Error *error) MUST_CHECK;
void survey_add(SurveyWriter *writer, Span row);

/* Closes the file.  Only a complete one gets its last line; write errors surface here. */
bool survey_close(SurveyWriter *writer, bool complete, Error *error);

typedef struct Survey {
    const char *path; /* borrowed */
    char database[256];
    FactScope scope;
    struct {
        off_t offset;
        size_t rows;
    } sections[128];
    size_t rows;
} Survey;

/* A missing or incomplete file is an error, never a check that is skipped. */
bool survey_load(Survey *survey, const char *path, Error *error) MUST_CHECK;

/* Reads one section.  All zeroes is a closed cursor. */
typedef struct SurveyCursor {
    Span row; /* the current one; its start is NULL after the last */
    bool failed;

    FILE *file;
    size_t left;
    char *line;
    size_t capacity;
} SurveyCursor;

/* Moves to the section's first row. */
void survey_seek(SurveyCursor *cursor, const Survey *survey, char section);
void survey_advance(SurveyCursor *cursor);
void survey_release(SurveyCursor *cursor);

#endif
