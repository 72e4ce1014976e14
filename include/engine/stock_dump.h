/* Stock pg_dump as a job of the pool.  Its archive is parsed as it streams to the file. */
#ifndef ENGINE_STOCK_DUMP_H
#define ENGINE_STOCK_DUMP_H

#include "archive/reader.h"
#include "engine/engine.h"

/* All zeroes is one that has not run. */
typedef struct StockDump {
    Database *database;
    const Args *arguments;
    Job job;
    Process *process; /* while it runs */
    int fd;
    ArchiveReader reader;
    Error trouble;  /* with the file */
    Buf complaints; /* the end of pg_dump's stderr */
} StockDump;

/* The arguments are borrowed. */
Job *stock_dump_job(StockDump *stock, Database *database, const Args *arguments,
                    void (*done)(Job *job, Outcome outcome, const Error *error)) NEVER_NULL;

/* After a success: gives the parsed archive to the database, if there is room for it. */
void stock_dump_keep_archive(StockDump *stock);

void stock_dump_interrupt(StockDump *stock);
void stock_dump_free(StockDump *stock);

#endif
