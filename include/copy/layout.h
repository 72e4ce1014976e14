/*
 * Which files belong to a copy of the catalogs, and where they lie in it.
 *
 * A relation is known by the three numbers under which the WAL knows it.  Every tablespace gets a
 * directory inside the copy, so that no path of the copy leads to a file of production.
 */
#ifndef COPY_LAYOUT_H
#define COPY_LAYOUT_H

#include "base/error.h"
#include "base/major.h"
#include "base/map.h"

/* As in the WAL.  The database of a shared catalog is 0. */
typedef struct FileNumber {
    uint32_t tablespace;
    uint32_t database;
    uint32_t relation;
} FileNumber;

/* What the copy has of a relation. */
typedef enum Contents {
    CONTENTS_NONE,
    CONTENTS_FIRST_PAGE, /* which is all of a sequence */
    CONTENTS_ALL,
} Contents;

/* Set the first three, and the rest to zero. */
typedef struct Layout {
    const char *directory; /* private; it holds the data directory and the tablespaces */
    const char *datadir;
    Major major;
    const char *catalog_version;

    Map databases; /* those that are copied, to their default tablespaces */
    Map relations; /* to the contents that the copy has, or gets from the WAL */
    Map places;    /* the directories of databases that have been made */
    Arena arena;
} Layout;

void layout_add_database(Layout *layout, uint32_t database, uint32_t tablespace);

/* Whether the database is copied, and has that default tablespace unless that is 0. */
bool layout_has_database(const Layout *layout, uint32_t database, uint32_t tablespace);

/* Adds it, and makes its directory. */
bool layout_add_relation(Layout *layout, FileNumber file, Contents contents,
                         Error *error) MUST_CHECK;
Contents layout_contents(const Layout *layout, FileNumber file);

/* Each makes that directory, unless it exists. */
bool layout_make_tablespace(Layout *layout, uint32_t tablespace, Error *error) MUST_CHECK;
bool layout_make_place(Layout *layout, FileNumber file, Error *error) MUST_CHECK;

/* Appends the directory of a relation's files, relative to the data directory of either cluster. */
void layout_place(const Layout *layout, FileNumber file, Buf *out);

void layout_free(Layout *layout);

#endif
