#include "upgrade/start_lock.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"

#define LOCK_FILE "%s/postmaster.pid"

bool start_lock_explain(Error *error)
{
    error_set(error, "the old server has been started during the upgrade");
    return error_detail(error, "The new cluster would lack what it has done since.");
}

/* The file gets its name only when it is complete, because the server refuses an empty one. */
bool start_lock_take(const char *datadir, const char *mark, Error *error)
{
    char *path = mem_format(LOCK_FILE, datadir);
    char *draft = mem_format(LOCK_FILE ".pg_hoist", datadir);
    char *text = mem_format("%ld\n%s\n", (long)getpid(), mark);
    bool ok =
        file_replace(draft, span_of(text), 0600, error) && file_sync(draft, error) &&
        (link(draft, path) == 0 ||
         (errno == EEXIST ? start_lock_explain(error) : error_file(error, "create file", path)));

    unlink(draft);
    free(text);
    free(draft);
    free(path);
    return ok;
}

void start_lock_release(const char *datadir, const char *mark)
{
    char *path = mem_format(LOCK_FILE, datadir);
    Buf text = {0};

    if (file_read(path, &text) && strstr(buf_text(&text), mark) != NULL)
        unlink(path);
    buf_free(&text);
    free(path);
}
