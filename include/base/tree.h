/* A directory and all below it.  No symbolic link is followed.  A failure's cause is in errno. */
#ifndef BASE_TREE_H
#define BASE_TREE_H

#include "base/mem.h"

typedef struct TreeEntry {
    const char *path;
    size_t depth; /* 0 for the root, which may be a file */
    bool is_directory;
    uint64_t size;
    uint64_t allocated; /* less than the size where the file system compresses */
} TreeEntry;

/* Visits entries by name, and a directory after its contents, until a visit returns false. */
bool tree_walk(const char *root, bool (*visit)(void *context, const TreeEntry *entry),
               void *context) MUST_CHECK;

/* The bytes in its files, as far as they can be examined. */
uint64_t tree_size(const char *root);
uint64_t tree_allocated(const char *root);

/* A missing root is a success. */
bool tree_remove(const char *root);

#endif
