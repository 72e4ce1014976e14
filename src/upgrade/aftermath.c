#include "upgrade/aftermath.h"

#include "base/file.h"

static void advise_retry(const Site *site, bool new_cluster_changed, Error *error)
{
    Args directories = {0};
    const char *introduction = "Also remove these directories, which would block the next attempt:";

    if (new_cluster_changed)
        error_hint(error, "To try again, empty \"%s\" and run initdb there again.",
                   site->new_datadir);
    else
        error_hint(error,
                   "Mend the cause and try again. Nothing was restored into the new cluster, "
                   "so it needs no new initdb unless its settings were the cause.");
    site_list_tablespace_directories(site, &directories);
    vec_each (directory, &directories) {
        if (args_contain(&site->earlier_tablespace_directories, *directory))
            continue;
        if (introduction != NULL)
            error_hint(error, "%s", introduction);
        introduction = NULL;
        error_hint(error, "%s", *directory);
    }
    args_free(&directories);
}

void aftermath_explain(const Site *site, bool new_cluster_changed, Error *error)
{
    Arena arena = {0};
    const char *logs = site_log_directory(site, &arena);
    const char *control = path_join(&arena, site->old_datadir, "global/pg_control");

    /* pg_upgrade renames this file just before it links or moves the first data file. */
    bool disabled = !file_exists(control) && file_exists(arena_format(&arena, "%s.old", control));

    if (logs != NULL)
        error_detail(error, "The logs are in \"%s\".", logs);
    if (!disabled) {
        error_detail(error, "The old cluster is intact and can be started.");
        advise_retry(site, new_cluster_changed, error);
    } else if (!site->swap) {
        error_detail(error, "The old cluster has all its data, but pg_upgrade has disabled it, "
                            "because the two clusters share files.");
        error_hint(error,
                   "Do not start the new cluster. To use the old one, rename \"%s.old\" to "
                   "\"%s\".",
                   control, control);
        advise_retry(site, true, error);
    } else {
        error_detail(error,
                     "The old cluster is no longer usable: --swap had begun to move its files.");
        error_hint(error, "Remove nothing from either cluster. Restore the old one from a backup, "
                          "or fail over to a standby.");
    }
    arena_free(&arena);
}
