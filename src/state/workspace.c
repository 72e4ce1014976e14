#include "state/workspace.h"

#include <unistd.h>

#include "base/tree.h"
#include "cluster/datadir.h"
#include "io/private_directory.h"
#include "server/private_server.h"

static bool clean_up(const void *directory)
{
    private_server_clean_up(directory);
    return tree_remove(directory);
}

bool workspace_open(Workspace *workspace, const char *old_datadir, double seconds, Error *error)
{
    *workspace = (Workspace){.lock = -1};
    return datadir_lock(old_datadir, seconds, &workspace->lock, error) &&
           (workspace->directory = private_directory_create(&workspace->arena, error)) != NULL &&
           guardian_start(&workspace->guardian,
                          (Duty){.clean_up = clean_up, .context = workspace->directory}, error);
}

void workspace_close(Workspace *workspace)
{
    if (workspace->directory != NULL)
        guardian_finish(&workspace->guardian, false);
    if (workspace->lock >= 0)
        close(workspace->lock);
    arena_free(&workspace->arena);
}
