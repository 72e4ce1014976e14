#include "verify/counters.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/copy_text.h"
#include "base/file.h"
#include "base/lines.h"
#include "base/path.h"
#include "base/signals.h"
#include "cluster/datadir.h"

#define FILE_NAME "pg_hoist.control"
#define SIGNATURE "pg_hoist control\t2"

#define XIDS_PER_BYTE 4
#define PAGES_PER_SEGMENT 32

bool counters_are_saved(const char *dump_directory)
{
    return file_exists_in(dump_directory, FILE_NAME);
}

bool counters_save(const Control *control, const char *dump_directory, Error *error)
{
    Buf text = {0};

    buf_add_text(&text, SIGNATURE "\n");
    copy_text_encode(&text, control->bindir);
    buf_add_char(&text, '\n');
    copy_text_encode(&text, control->datadir);
    buf_format(&text, "\n%s", control->counters);

    bool ok = file_replace_in(dump_directory, FILE_NAME, buf_span(&text), 0600, error);
    buf_free(&text);
    return ok;
}

bool counters_load(Control *control, const char *dump_directory, Error *error)
{
    Arena *arena = &control->arena;
    const char *path = path_join(arena, dump_directory, FILE_NAME);
    Buf text = {0};
    Span bindir = {0};
    Span datadir = {0};
    bool ok = file_read(path, &text) || error_file(error, "read file", path);
    Span rest = buf_span(&text);

    if (ok && !(lines_begin(&rest, SIGNATURE) && span_split(&rest, '\n', &bindir) &&
                span_split(&rest, '\n', &datadir) && rest.start != NULL))
        ok = error_set(error, "file \"%s\" is not in a format that is known", path);
    if (ok) {
        control->bindir = copy_text_value(arena, bindir);
        control->datadir = copy_text_value(arena, datadir);
        control->counters = arena_strndup(arena, rest.start, rest.length);
    }
    buf_free(&text);
    return ok;
}

bool counters_check_unmoved(const Control *recorded, Error *error)
{
    Control now = {0};
    bool ok = control_read(&now, recorded->bindir, recorded->datadir, error);

    if (ok && !now.shut_down) {
        ok = error_set(error, "the old server did not shut down cleanly");
    } else if (ok && !text_is(now.counters, recorded->counters)) {
        Span before = span_of(recorded->counters);
        Span after = span_of(now.counters);
        Span old;
        Span new;

        ok = error_set(error, "the old cluster's counters moved after pg_upgrade had read them");
        while (span_split(&before, '\n', &old) && span_split(&after, '\n', &new))
            if (!span_equal(old, new))
                error_detail(error, "Before: %.*s\nAfter:  %.*s", SPAN_ARGS(old), SPAN_ARGS(new));
        error_hint(error, "Something wrote to the old cluster during the upgrade, most likely a "
                          "background worker of a library in shared_preload_libraries. "
                          "Turn it off with -o and try again.");
    }
    control_free(&now);
    return ok;
}

/*
 * How many leading bytes of a pg_xact segment the new server has had no reason to write.  It
 * goes on from the old next XID, and uses far less than a segment for each database.
 */
static size_t settled_bytes(const Control *recorded, const char *name)
{
    uint64_t size = MAX_OF(control_page_size(recorded), 1024) * PAGES_PER_SEGMENT;
    uint64_t position = control_next_xid(recorded) / XIDS_PER_BYTE;

    return strtoull(name, NULL, 16) == position / size ? (size_t)(position % size) : SIZE_MAX;
}

static bool same_start(const char *old_path, const char *new_path, size_t length)
{
    Buf old = {0};
    Buf new = {0};
    bool same = file_read(old_path, &old) && file_read(new_path, &new);

    length = MIN_OF(length, old.length);
    same = same && new.length >= length &&memcmp(buf_text(&old), buf_text(&new), length) == 0;
    buf_free(&old);
    buf_free(&new);
    return same;
}

static bool check_segments(const Control *recorded, const char *old_directory,
                           const char *new_directory, bool contents, Error *error)
{
    Args names = {0};
    Arena arena = {0};
    bool ok =
        file_list(old_directory, &names) || error_file(error, "read directory", old_directory);

    for (size_t i = 0; ok && i < names.count; i++) {
        const char *old = path_join(&arena, old_directory, names.items[i]);
        const char *new = path_join(&arena, new_directory, names.items[i]);

        if (!signals_check(error)) {
            ok = false;
        } else if (!file_exists(new) || file_size(new) < file_size(old) ||
                   (contents && !same_start(old, new, settled_bytes(recorded, names.items[i])))) {
            error_set(error, "transaction status file \"%s\" does not match the old cluster", new);
            error_detail(error,
                         "It is missing, or differs from \"%s\". Rows that depend on it "
                         "would be unreadable.",
                         old);
            ok = error_hint(error, "A VACUUM in the new cluster during the upgrade does this.");
        }
    }
    args_free(&names);
    arena_free(&arena);
    return ok;
}

/*
 * Converted multixacts cannot be compared byte by byte.  But each one from the oldest to the next
 * must have its place in the offsets, which a truncation removes together with the members.
 */
static bool check_converted(const Control *recorded, const char *new_datadir, Error *error)
{
    uint64_t per_segment =
        MAX_OF(control_page_size(recorded), 1024) / sizeof(uint64_t) * PAGES_PER_SEGMENT;
    uint32_t first = MAX_OF(control_oldest_multixact(recorded), 1);
    uint32_t next = MAX_OF(control_next_multixact(recorded), 1);
    Arena arena = {0};
    bool ok = true;

    /* The numbers wrap around, and 0 is not one. */
    for (uint64_t left = next - first, at = first; ok && left > 0;) {
        uint64_t count = MIN_OF(left, per_segment - at % per_segment);
        const char *path = arena_format(&arena, "%s/pg_multixact/offsets/%04" PRIX64, new_datadir,
                                        at / per_segment);

        if (!file_exists(path) || file_size(path) < (at % per_segment + count) * sizeof(uint64_t)) {
            error_set(error, "multixact file \"%s\" is missing or too short", path);
            ok = error_detail(error,
                              "Rows that were locked or updated under multixacts %" PRIu64
                              " to %" PRIu64 " would be unreadable.",
                              at, at + count - 1);
        }
        left -= count;
        at = (uint32_t)(at + count);
    }
    arena_free(&arena);
    return ok;
}

bool counters_check_status(const Control *recorded, const char *new_datadir, bool contents,
                           Error *error)
{
    static const char *const multixact[] = {"pg_multixact/offsets", "pg_multixact/members"};
    Major version = datadir_major(recorded->datadir);
    Arena arena = {0};
    bool ok = check_segments(
        recorded,
        path_join(&arena, recorded->datadir,
                  major_has(version, FEATURE_XACT_DIRECTORY) ? "pg_xact" : "pg_clog"),
        path_join(&arena, new_datadir, "pg_xact"), contents, error);

    /* Multixacts from before 9.3 are not carried over. */
    bool carried = major_has(version, FEATURE_MULTIXACT_AGES);
    bool converted = major_converts_multixacts(version, datadir_major(new_datadir));
    if (ok && carried && converted)
        ok = check_converted(recorded, new_datadir, error);
    for (size_t i = 0; ok && carried && !converted && i < lengthof(multixact); i++)
        ok = check_segments(recorded, path_join(&arena, recorded->datadir, multixact[i]),
                            path_join(&arena, new_datadir, multixact[i]), false, error);
    arena_free(&arena);
    return ok;
}
