/*
 * A hash of an old database's catalogs that changes whenever its dump does, apart from the values
 * of stage/values.h.  It takes no lock on a user's table.  docs/internals/stage.md says what it
 * leaves out, and why.
 */
#ifndef STAGE_DIGEST_H
#define STAGE_DIGEST_H

#include "base/major.h"
#include "io/query.h"

/* All zeroes is a layout that is not known yet.  All databases of a server have the same. */
typedef struct DigestLayout {
    Buf hashes; /* SQL */
} DigestLayout;

bool digest_is_possible(Major old_major);

/* A COPY, each of whose rows goes to digest_add_catalog().  Both need session_plain(). */
extern const char digest_layout_query[];
void digest_add_catalog(DigestLayout *layout, Span row);
void digest_free_layout(DigestLayout *layout);

/* Appends statements that COPY one row, which is the digest.  They need session_plain(). */
void digest_query(const DigestLayout *layout, Major old_major, Buf *out);

/* This blocks.  It reads the layout if need be, and appends the digest. */
bool digest_read(DigestLayout *layout, const Endpoint *endpoint, Major old_major,
                 const char *database, Buf *digest, Error *error) MUST_CHECK;

/*
 * These two decide only whether a stage is worth bringing up to date, never whether it may be used.
 * The first is of the shared catalogs.  The second is of what the digest of a database leaves out.
 */
bool digest_read_shared(const Endpoint *endpoint, Buf *digest, Error *error) MUST_CHECK;
bool digest_read_traffic(const Endpoint *endpoint, const char *database, Buf *digest,
                         Error *error) MUST_CHECK;

#endif
