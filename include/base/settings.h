/* pg_hoist's own settings, from wherever the command line layer found them. */
#ifndef BASE_SETTINGS_H
#define BASE_SETTINGS_H

#include <stdbool.h>
#include <stdint.h>

typedef enum ProgressStyle {
    PROGRESS_AUTO, /* a display on a terminal, else lines */
    PROGRESS_PLAIN,
    PROGRESS_OFF,
} ProgressStyle;

/* What a difference between the old catalogs and the new ones is. */
typedef enum VerifyMode {
    VERIFY_ERROR,
    VERIFY_WARN,
} VerifyMode;

/* How pg_upgrade transfers the data files. */
typedef enum Transfer {
    TRANSFER_COPY,
    TRANSFER_COPY_RANGE,
    TRANSFER_CLONE,
    TRANSFER_LINK,
    TRANSFER_SWAP,
} Transfer;

/* When a cutover rebuilds the indexes that the new version would read differently. */
typedef enum Reindex {
    REINDEX_AUTO, /* before the clients are resumed, unless that is refused for taking too long */
    REINDEX_BEFORE,
    REINDEX_AFTER,
} Reindex;

/* Paths are absolute, or NULL. */
typedef struct Settings {
    const char *config_file; /* the one that was read */
    uint64_t jobs;           /* at least 1 */
    uint64_t spool_mb;
    bool shortcuts;
    bool pipeline;
    bool carry_statistics;
    ProgressStyle progress;
    VerifyMode verify;
    const char *report;
    const char *trace;
    const char *stage;
    const char *standby_kit;

    /* Of a cutover.  The commands are shell text, or NULL. */
    uint64_t timeout;  /* in seconds */
    double max_outage; /* in seconds; 0 for no limit */
    Reindex reindex;
    const char *pause_command;
    const char *stop_command;
    const char *start_command;
    const char *ready_command;
    const char *resume_command;
    const char *restart_old_command;
    const char *standby_command;
    bool brief; /* lines of progress come at growing intervals */
} Settings;

#endif
