/*
 * The settings that the servers get for the run.
 *
 * None that pg_control records may be changed on the old server, or at the new one's last start,
 * because those reach the standbys: see server/locks.h, and also wal_level, wal_log_hints and
 * track_commit_timestamp.
 */
#ifndef SERVER_SERVER_SETTINGS_H
#define SERVER_SERVER_SETTINGS_H

#include "base/error.h"
#include "base/major.h"

/*
 * For every start of the new cluster.  Its configuration may be a copy of the old one's, and its
 * segments would then overwrite production's in the archive, or collide with a later attempt's.
 * The old server keeps archiving, or its archive would have a gap after a rollback.
 *
 * archive_mode stays as it is until pg_upgrade has accepted the cluster: -D may be a live one, and
 * with that setting off, a checkpoint would recycle the segments that are not archived yet.
 */
#define SERVER_NO_ARCHIVING "-c archive_command= -c archive_library="

typedef struct ServerStart {
    const char *bindir;
    const char *directory;
    const char *options; /* pg_upgrade's and the caller's, as shell text */
    Major major;
    bool is_old;
    uint64_t locks;
    const char *private_socket; /* the old server's socket directory in a pipeline, or NULL */
    bool untuned;               /* leave out every setting that only gains time or locks */
} ServerStart;

/*
 * Appends the options to start the server with.  pg_hoist's go first, so that the caller's win;
 * returns their length.
 *
 * A host may have no room for the tuning.  If the start fails, it must be tried "untuned".
 */
size_t server_settings_compose(const ServerStart *start, Buf *out);

/* Appends options that take back what production may have set, and a restore cannot bear. */
void server_settings_undo_production(Major major, Buf *out);

/* Sets the warning for that second try. */
void server_settings_explain_untuned(bool is_old, Error *warning);

#endif
