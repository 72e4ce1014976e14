#include "base/tree.h"

#include <errno.h>
#include <fts.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

static int by_name(const FTSENT **a, const FTSENT **b)
{
    return strcmp((*a)->fts_name, (*b)->fts_name);
}

bool tree_walk(const char *root, bool (*visit)(void *context, const TreeEntry *entry),
               void *context)
{
    FTS *walk = fts_open((char *[]){(char *)root, NULL}, FTS_PHYSICAL | FTS_NOCHDIR, by_name);
    const FTSENT *found;
    int cause = walk ? 0 : errno;

    while (cause == 0 && (errno = 0, found = fts_read(walk)) != NULL) {
        bool unreadable =
            found->fts_info == FTS_DNR || found->fts_info == FTS_ERR || found->fts_info == FTS_NS;

        /* An entry may vanish meanwhile. */
        if (unreadable && (found->fts_errno != ENOENT || found->fts_level == 0))
            cause = found->fts_errno;
        if (unreadable || found->fts_info == FTS_D)
            continue;

        bool is_file = found->fts_info == FTS_F;
        TreeEntry entry = {found->fts_path, (size_t)found->fts_level, found->fts_info == FTS_DP,
                           is_file ? (uint64_t)found->fts_statp->st_size : 0,
                           is_file ? (uint64_t)found->fts_statp->st_blocks * S_BLKSIZE : 0};
        if (!visit(context, &entry))
            cause = errno ? errno : ECANCELED;
    }
    cause = cause ? cause : errno;
    if (walk != NULL)
        fts_close(walk);
    errno = cause;
    return cause == 0;
}

static bool add_size(void *total, const TreeEntry *entry)
{
    *(uint64_t *)total += entry->size;
    return true;
}

uint64_t tree_size(const char *root)
{
    uint64_t total = 0;

    (void)!tree_walk(root, add_size, &total);
    return total;
}

static bool add_allocated(void *total, const TreeEntry *entry)
{
    *(uint64_t *)total += entry->allocated;
    return true;
}

uint64_t tree_allocated(const char *root)
{
    uint64_t total = 0;

    (void)!tree_walk(root, add_allocated, &total);
    return total;
}

static bool remove_entry(void *context, const TreeEntry *entry)
{
    return remove(entry->path) == 0 || errno == ENOENT;
}

bool tree_remove(const char *root)
{
    return tree_walk(root, remove_entry, NULL) || errno == ENOENT;
}
