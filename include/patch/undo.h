/*
 * SQL that takes back an entry in a finished database, or changes it where it stands.
 *
 * Nothing here uses CASCADE, which would drop what no entry creates again.  A function that
 * returns false has appended nothing.
 */
#ifndef PATCH_UNDO_H
#define PATCH_UNDO_H

#include "archive/archive.h"

/* This looks at raw text, so it may be true of an entry that only quotes such a command. */
bool undo_is_in_extension(const ArchiveEntry *entry);

/* Drops the object.  False if it has no DROP that is known to leave no trace. */
bool undo_drop(const Archive *archive, const ArchiveEntry *entry, Buf *out);

/* Whether that DROP leaves its relation other than it was before the entry. */
bool undo_leaves_trace(const ArchiveEntry *entry);

/* Removes a comment or a security label. */
bool undo_remark(const Archive *archive, const ArchiveEntry *entry, Buf *out);

/* Gives an object, and its columns, the privileges that it had when it was created, and no initial
 * ones. */
bool undo_privileges(const Archive *archive, const ArchiveEntry *subject, Buf *out);

/* initdb makes schema "public", so its entries only change its owner and its privileges. */
bool undo_concerns_public(const ArchiveEntry *entry);
extern const char undo_public_schema[];

extern const char undo_default_privileges[];

/* Lowers the flags of pg_class that outlive the last child, index, trigger or rule. */
extern const char undo_stale_flags[];

/*
 * Turns the staged definition into the real one without dropping it: for a function with the same
 * arguments and result, and for an enum that has only gained labels.
 */
bool undo_replace(const Archive *archive, const ArchiveEntry *staged, const ArchiveEntry *real,
                  Buf *out);

#endif
