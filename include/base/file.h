/* Files.  Functions without an Error leave the cause in errno. */
#ifndef BASE_FILE_H
#define BASE_FILE_H

#include "base/error.h"

bool file_write_all(int fd, const void *bytes, size_t length) MUST_CHECK;

/* Appends the whole file to "out". */
bool file_read(const char *path, Buf *out) MUST_CHECK;
bool file_read_from(const char *path, uint64_t offset, Buf *out) MUST_CHECK;
bool file_read_in(const char *directory, const char *name, Buf *out) MUST_CHECK;

/* Creates or replaces a file through a rename, so that no reader sees half of it. */
bool file_replace(const char *path, Span content, unsigned mode, Error *error) MUST_CHECK;
bool file_replace_in(const char *directory, const char *name, Span content, unsigned mode,
                     Error *error) MUST_CHECK;

/* These wait until a power cut can no longer undo them. */
bool file_replace_durably(const char *path, Span content, unsigned mode, Error *error) MUST_CHECK;
bool file_rename_durably(const char *from, const char *to, Error *error) MUST_CHECK;
bool file_rename_durably_in(const char *directory, const char *from, const char *to,
                            Error *error) MUST_CHECK;

/* Waits until a file or a directory is on the disk. */
bool file_sync(const char *path, Error *error) MUST_CHECK;

/* Appends to a log.  A log that cannot be written is not worth failing for. */
void file_append(const char *path, Span content);

bool file_exists(const char *path);
bool file_exists_in(const char *directory, const char *name);

/* Whether both paths lead to one file or directory, as through a link or a second mount. */
bool file_is_same(const char *one, const char *other);

/* The size in bytes, or 0 if the file cannot be examined. */
uint64_t file_size(const char *path);

/*
 * A number that any write to the file changes, and so does its replacement.  It is 0 if the file
 * was changed so recently that the next change could have the same time, or cannot be examined.
 */
uint64_t file_stamp(const char *path);

/* Waits until the files that have been written so far have a stamp. */
void file_await_stamps(void);

/* The permission bits, or 0 if the file cannot be examined. */
unsigned file_mode(const char *path);

/* The bytes that this user may still write on its file system; UINT64_MAX if that is not known. */
uint64_t file_free_space(const char *path);

/* Creates a directory, and those above it that are missing.  It may exist. */
bool file_make_directories(const char *path, unsigned mode, Error *error) MUST_CHECK;

/* Copies to a new file that is private to the user. */
bool file_copy(const char *from, const char *to, Error *error) MUST_CHECK;

/* Adds the names in a directory, without "." and "..", sorted. */
bool file_list(const char *directory, Args *names) MUST_CHECK;

/* Fails if the directory has entries.  One that is missing or unreadable is left to its next user.
 */
bool file_check_vacant(const char *directory, Error *error) MUST_CHECK;

#endif
