#include "cluster/column_versions.h"

#include "base/file.h"
#include "cluster/bindir.h"

/* A server's program has the names of its built-in functions in it, even when it is stripped. */
#define FUNCTION_FOR_VERSIONS "binary_upgrade_set_next_attribute_versions"
#define FUNCTION_OF_EVERY_SERVER "binary_upgrade_set_next_pg_type_oid"

typedef enum Support {
    SUPPORT_UNKNOWN, /* the program cannot be read, or is a wrapper */
    SUPPORT_ABSENT,
    SUPPORT_PRESENT,
} Support;

static Support read_support(const char *bindir)
{
    Buf program = {0};
    Support support = SUPPORT_UNKNOWN;

    if (file_read_in(bindir, "postgres", &program) &&
        span_contains(buf_span(&program), FUNCTION_OF_EVERY_SERVER))
        support = span_contains(buf_span(&program), FUNCTION_FOR_VERSIONS) ? SUPPORT_PRESENT
                                                                           : SUPPORT_ABSENT;
    buf_free(&program);
    return support;
}

bool column_versions_check(const char *old_bindir, const char *new_bindir, Error *error)
{
    if (read_support(old_bindir) != SUPPORT_PRESENT || read_support(new_bindir) != SUPPORT_ABSENT)
        return true;

    Arena arena = {0};
    const char *old = bindir_version(&arena, old_bindir);
    const char *new = bindir_version(&arena, new_bindir);

    /* No update helps if the two directories are mixed up, and pg_upgrade explains that. */
    bool ok = major_parse(old) > major_parse(new);
    if (!ok) {
        error_set(error, "PostgreSQL %s is too old a minor release for an upgrade from %s", new,
                  old);
        error_detail(error,
                     "PostgreSQL %s gives each column a version (pg_attver), on which stored "
                     "composite values depend. The programs in \"%s\" cannot restore it.",
                     old, new_bindir);
        error_hint(error, "Update PostgreSQL %s to its newest minor release, and try again.",
                   major_name(major_parse(new)).text);
    }
    arena_free(&arena);
    return ok;
}
