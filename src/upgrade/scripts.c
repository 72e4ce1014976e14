#include "upgrade/scripts.h"

#include <unistd.h>

#include "base/file.h"
#include "base/log.h"
#include "base/path.h"
#include "base/quote.h"
#include "cluster/datadir.h"
#include "proof/census.h"
#include "stage/stage.h"

static void add_removal(Buf *script, const char *directory)
{
    buf_add_text(script, "rm -rf -- ");
    quote_shell(script, directory);
    buf_add_char(script, '\n');
}

/* Like pg_upgrade, this writes none that would delete a part of the new cluster. */
static bool write_deletion(const Cluster *old, const Cluster *new, const char *path, Arena *arena,
                           Error *error)
{
    Args tablespaces = {0};
    Buf script = {0};

    unlink(path);
    if (datadir_find_guest(arena, old->datadir, new->datadir) != NULL)
        return true;
    buf_add_text(&script, "#!/bin/sh\n\n");
    add_removal(&script, old->datadir);
    datadir_list_tablespaces(old->datadir, datadir_major(old->datadir), &tablespaces);
    vec_each (directory, &tablespaces)
        add_removal(&script, *directory);

    bool ok = file_replace(path, buf_span(&script), 0700, error);
    args_free(&tablespaces);
    buf_free(&script);
    return ok;
}

void scripts_write(const Cluster *old, const Cluster *new, const char *deletion, const char *stage,
                   Report *report)
{
    Arena arena = {0};
    Error warning = {0};
    Buf updates = {0};
    bool ok = write_deletion(old, new, deletion, &arena, &warning) &&
              (!file_read_in(stage_database_directory(&arena, stage, CENSUS_SHARED),
                             STAGE_EXTENSION_UPDATES, &updates) ||
               file_replace_in(path_directory(&arena, deletion), STAGE_EXTENSION_UPDATES,
                               buf_span(&updates), 0600, &warning));

    if (!ok)
        report_warn(report, NULL, &warning);
    else if (updates.length > 0)
        log_line("some extensions can be updated; \"" STAGE_EXTENSION_UPDATES
                 "\" has the commands");
    error_clear(&warning);
    buf_free(&updates);
    arena_free(&arena);
}
