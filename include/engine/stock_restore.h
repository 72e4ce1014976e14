/* Stock pg_restore as a job of the pool, for a database that pg_hoist does not replay. */
#ifndef ENGINE_STOCK_RESTORE_H
#define ENGINE_STOCK_RESTORE_H

#include "engine/create_database.h"
#include "engine/engine.h"

typedef struct StockRestore {
    Database *database;
    Args arguments;   /* the caller frees them */
    Process *process; /* while it runs */
    Job job;
} StockRestore;

void stock_restore_init(StockRestore *stock, Database *database, const RestoreRequest *request,
                        const Creation *creation);

Job *stock_restore_job(StockRestore *stock,
                       void (*done)(Job *job, Outcome outcome, const Error *error));

#endif
