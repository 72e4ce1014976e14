/*
 * Asks the idle old server whether a database is still as it was staged, and if so for its values.
 * The answer is the database's "unchanged".  Any failure only means that it is dumped.
 */
#ifndef ENGINE_STAGE_QUESTION_H
#define ENGINE_STAGE_QUESTION_H

#include "engine/engine.h"

/* All zeroes is a question that needs no asking. */
typedef struct StageQuestion {
    Database *database;
    bool sequence_values;
    enum {
        QUESTION_ANSWERED,
        QUESTION_LAYOUT,
        QUESTION_DIGEST,
        QUESTION_VALUES
    } at;
    Buf expected;
    DigestLayout layout;
    Buf rows;
    Job job;
} StageQuestion;

/* Once the old major is known. */
void stage_question_open(StageQuestion *question, Database *database, bool sequence_values);

/* One job at a time, until the question is answered. */
Job *stage_question_next(StageQuestion *question) NEVER_NULL;

void stage_question_free(StageQuestion *question);

#endif
