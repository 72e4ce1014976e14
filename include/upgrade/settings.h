/* pg_hoist's own settings, from wherever the command line layer found them. */
#ifndef UPGRADE_SETTINGS_H
#define UPGRADE_SETTINGS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct Settings {
    size_t jobs; /* at least 1 */
    uint64_t spool_bytes;
    bool shortcuts;
    bool pipeline;
    const char *report; /* absolute, or NULL */
    const char *stage;  /* absolute, or NULL */
} Settings;

#endif
