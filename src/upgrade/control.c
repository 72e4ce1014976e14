#include "upgrade/control.h"

#include <stdlib.h>
#include <string.h>

#include "base/copy_text.h"
#include "base/file.h"
#include "base/signals.h"
#include "replay/process.h"
#include "upgrade/server.h"

#define FILE_NAME "pg_hoist.control"
#define SIGNATURE "pg_hoist control\t2"

#define COUNTER_PREFIX "Latest checkpoint's Next"
#define FIRST_NORMAL_OID 16384
#define XIDS_PER_BYTE 4
#define PAGES_PER_SEGMENT 32

static const char *value_after(const char *text, const char *label)
{
    const char *found = strstr(text, label);

    return found ? found + strlen(label) + strspn(found + strlen(label), " ") : "";
}

bool control_read(Control *control, const char *bindir, const char *datadir, Error *error)
{
    Arena *arena = &control->arena;
    char *arguments[] = {path_join(arena, bindir, "pg_controldata"), arena_strdup(arena, datadir),
                         NULL};
    Args environment = {0};
    Buf output = {0};
    Buf counters = {0};
    Span line;

    process_set_variable(&environment, "LC_ALL", "C");
    process_set_variable(&environment, "LANGUAGE", NULL);

    bool ok = process_capture(arguments, environment.items, &output, error);
    for (Span rest = buf_span(&output); span_split(&rest, '\n', &line);)
        if (text_starts_with(line.start, COUNTER_PREFIX) ||
            text_starts_with(line.start, "Database block size:"))
            buf_format(&counters, "%.*s\n", SPAN_ARGS(line));
    control->bindir = arena_strdup(arena, bindir);
    control->datadir = arguments[1];
    control->counters = arena_strdup(arena, buf_text(&counters));
    control->shut_down =
        text_starts_with(value_after(buf_text(&output), "Database cluster state:"), "shut down\n");
    control->standby = text_starts_with(value_after(buf_text(&output), "Database cluster state:"),
                                        "shut down in recovery");
    control->data_checksums =
        strtol(value_after(buf_text(&output), "Data page checksum version:"), NULL, 10) != 0;
    control->wal_segment_bytes =
        strtoull(value_after(buf_text(&output), "Bytes per WAL segment:"), NULL, 10);

    /* pg_controldata only warns of a file that is damaged or of another version, and goes on. */
    if (ok && strcasestr(buf_text(&output), "warning:") != NULL) {
        error_set(error, "could not read the control file of \"%s\"", datadir);
        ok = error_detail(error, "It is damaged, or not of the version of \"%s\".", bindir);
    }
    if (ok && strstr(control->counters, COUNTER_PREFIX "XID:") == NULL)
        ok = error_set(error, "could not find the counters in the output of \"%s\"", arguments[0]);
    args_free(&environment);
    buf_free(&output);
    buf_free(&counters);
    return ok;
}

/* Databases, relations and tablespaces that initdb did not make have numbers from 16384 on. */
static bool has_only_initial_names(const char *directory, Args *names)
{
    bool ok = file_list(directory, names);

    vec_each (name, names)
        ok = ok && strtoull(*name, NULL, 10) < FIRST_NORMAL_OID;
    return ok;
}

/* The counter alone proves nothing: an upgrade dictates its OIDs, and sets the counter last. */
bool control_is_pristine(const Control *control)
{
    Arena arena = {0};
    Args databases = {0};
    Args names = {0};
    const char *base = path_join(&arena, control->datadir, "base");
    bool pristine =
        control->shut_down &&
        strtoul(value_after(control->counters, COUNTER_PREFIX "OID:"), NULL, 10) <
            FIRST_NORMAL_OID &&
        has_only_initial_names(path_join(&arena, control->datadir, "pg_tblspc"), &names) &&
        has_only_initial_names(base, &databases);

    vec_each (database, &databases) {
        args_free(&names);
        pristine = pristine && has_only_initial_names(path_join(&arena, base, *database), &names);
    }
    args_free(&names);
    args_free(&databases);
    arena_free(&arena);
    return pristine;
}

/* The XID follows its epoch and a colon or, before 9.6, a slash. */
uint32_t control_next_xid(const Control *control)
{
    const char *next = value_after(control->counters, COUNTER_PREFIX "XID:");

    return (uint32_t)strtoul(next + strcspn(next, ":/") + 1, NULL, 10);
}

uint32_t control_next_multixact(const Control *control)
{
    return (uint32_t)strtoul(value_after(control->counters, COUNTER_PREFIX "MultiXactId:"), NULL,
                             10);
}

bool control_is_saved(const char *dump_directory)
{
    return file_exists_in(dump_directory, FILE_NAME);
}

bool control_save(const Control *control, const char *dump_directory, Error *error)
{
    char *path = mem_format("%s/" FILE_NAME, dump_directory);
    Buf text = {0};

    buf_add_text(&text, SIGNATURE "\n");
    copy_text_encode(&text, control->bindir);
    buf_add_char(&text, '\n');
    copy_text_encode(&text, control->datadir);
    buf_format(&text, "\n%s", control->counters);

    bool ok = file_replace(path, buf_span(&text), 0600, error);
    buf_free(&text);
    free(path);
    return ok;
}

bool control_load(Control *control, const char *dump_directory, Error *error)
{
    Arena *arena = &control->arena;
    const char *path = path_join(arena, dump_directory, FILE_NAME);
    Buf text = {0};
    Span lines[3];
    bool ok = file_read(path, &text) || error_file(error, "read file", path);
    Span rest = buf_span(&text);

    for (size_t i = 0; ok && i < lengthof(lines); i++)
        if (!span_split(&rest, '\n', &lines[i]) || rest.start == NULL ||
            !span_is(lines[0], SIGNATURE))
            ok = error_set(error, "file \"%s\" is not in a format that is known", path);
    if (ok) {
        control->bindir = copy_text_value(arena, lines[1]);
        control->datadir = copy_text_value(arena, lines[2]);
        control->counters = arena_strndup(arena, rest.start, rest.length);
    }
    buf_free(&text);
    return ok;
}

bool control_check_counters(const Control *recorded, Error *error)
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

    uint64_t page = strtoull(value_after(recorded->counters, "Database block size:"), NULL, 10);
    uint64_t size = MAX_OF(page, 1024) * PAGES_PER_SEGMENT;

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

bool control_check_status(const Control *recorded, const char *new_datadir, bool contents,
                          Error *error)
{
    static const char *const multixact[] = {"pg_multixact/offsets", "pg_multixact/members"};
    int version = server_version(recorded->datadir);
    Arena arena = {0};
    bool ok = check_segments(
        recorded, path_join(&arena, recorded->datadir, version >= 100000 ? "pg_xact" : "pg_clog"),
        path_join(&arena, new_datadir, "pg_xact"), contents, error);

    /* Multixacts from before 9.3 are not carried over. */
    for (size_t i = 0; ok && version >= 90300 && i < lengthof(multixact); i++)
        ok = check_segments(recorded, path_join(&arena, recorded->datadir, multixact[i]),
                            path_join(&arena, new_datadir, multixact[i]), false, error);
    arena_free(&arena);
    return ok;
}

void control_free(Control *control)
{
    arena_free(&control->arena);
    *control = (Control){0};
}
