/*
 * From 19 on, an upgrade's archive holds rows for pg_shdepend, and may for
 * pg_largeobject_metadata.  They are streamed from the file, as a table's are by "restore".
 */
#ifndef ENGINE_CATALOG_DATA_H
#define ENGINE_CATALOG_DATA_H

#include "data/feed.h"

typedef struct CatalogData CatalogData;

/*
 * Finds the data of an archive that was read from "path".  No entry may be added or removed
 * afterwards.  Sets "*data" to NULL if the archive has none.
 */
bool catalog_data_open(CatalogData **data, Archive *archive, const char *path, uv_loop_t *loop,
                       Pool *pool, Error *error) MUST_CHECK;

/* Makes the job load one entry. */
void catalog_data_load(CatalogData *data, Job *job, const ArchiveEntry *entry);

/* Accepts NULL.  No thread may still be reading for it, which holds once each job has succeeded, or
 * the loop has ended. */
void catalog_data_close(CatalogData *data);

#endif
