#include "cluster/control.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/path.h"
#include "base/sql.h"
#include "io/capture.h"
#include "io/process.h"

#define COUNTER_PREFIX "Latest checkpoint's Next"
#define OLDEST_MULTIXACT "Latest checkpoint's oldestMultiXid:"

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

    bool ok = capture_program(arguments, environment.items, &output, error);
    for (Span rest = buf_span(&output); span_split(&rest, '\n', &line);)
        if (text_starts_with(line.start, COUNTER_PREFIX) ||
            text_starts_with(line.start, OLDEST_MULTIXACT) ||
            text_starts_with(line.start, "Database block size:"))
            buf_add_line(&counters, line);
    control->bindir = arena_strdup(arena, bindir);
    control->datadir = arguments[1];
    control->text = buf_finish(&output, arena);
    control->counters = buf_finish(&counters, arena);
    control->shut_down =
        text_starts_with(value_after(control->text, "Database cluster state:"), "shut down\n");
    control->standby = text_starts_with(value_after(control->text, "Database cluster state:"),
                                        "shut down in recovery");
    control->data_checksums =
        strtol(value_after(control->text, "Data page checksum version:"), NULL, 10) != 0;
    control->wal_segment_bytes =
        strtoull(value_after(control->text, "Bytes per WAL segment:"), NULL, 10);

    /* pg_controldata only warns of a file that is damaged or of another version, and goes on. */
    if (ok && strcasestr(control->text, "warning:") != NULL) {
        error_set(error, "could not read the control file of \"%s\"", datadir);
        ok = error_detail(error, "It is damaged, or not of the version of \"%s\".", bindir);
    }
    if (ok && strstr(control->counters, COUNTER_PREFIX "XID:") == NULL)
        ok = error_set(error, "could not find the counters in the output of \"%s\"", arguments[0]);
    args_free(&environment);
    return ok;
}

/* Databases, relations and tablespaces that initdb did not make have numbers from 16384 on. */
static bool has_only_initial_names(const char *directory, Args *names)
{
    bool ok = file_list(directory, names);

    vec_each (name, names)
        ok = ok && strtoull(*name, NULL, 10) < FIRST_USER_OID;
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
        strtoul(value_after(control->counters, COUNTER_PREFIX "OID:"), NULL, 10) < FIRST_USER_OID &&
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

const char *control_value(const Control *control, const char *label, Arena *arena)
{
    const char *value = value_after(control->text, label);

    return arena_strndup(arena, value, strcspn(value, "\n"));
}

uint64_t control_number(const Control *control, const char *label)
{
    return strtoull(value_after(control->text, label), NULL, 10);
}

uint64_t control_parse_position(const char *text)
{
    char *end;
    uint64_t high = strtoull(text ? text : "", &end, 16);

    return high << 32 | (*end == '/' ? strtoull(end + 1, NULL, 16) : 0);
}

uint64_t control_position(const Control *control, const char *label)
{
    return control_parse_position(value_after(control->text, label));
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

uint32_t control_oldest_multixact(const Control *control)
{
    return (uint32_t)strtoul(value_after(control->counters, OLDEST_MULTIXACT), NULL, 10);
}

uint64_t control_page_size(const Control *control)
{
    return strtoull(value_after(control->counters, "Database block size:"), NULL, 10);
}

/* A cluster from before 18 has the signedness of this machine, on which it has run. */
Counters control_counters(const Control *control)
{
    const char *signedness = value_after(control->text, "Default char data signedness:");

    return (Counters){
        .system = control_number(control, CONTROL_SYSTEM),
        .next_xid =
            control_number(control, COUNTER_PREFIX "XID:") << 32 | control_next_xid(control),
        .next_offset = control_number(control, COUNTER_PREFIX "MultiOffset:"),
        .timeline = (uint32_t)control_number(control, CONTROL_TIMELINE),
        .oldest_xid = (uint32_t)control_number(control, "Latest checkpoint's oldestXID:"),
        .next_multixact = control_next_multixact(control),
        .oldest_multixact = control_oldest_multixact(control),
        .next_oid = (uint32_t)control_number(control, COUNTER_PREFIX "OID:"),
        .unsigned_char =
            signedness[0] != '\0' ? text_starts_with(signedness, "unsigned") : CHAR_MIN == 0,
        .shut_down = control->shut_down};
}

bool control_check_shut_down(const char *bindir, const char *datadir, Error *error)
{
    Control control = {0};
    bool ok = control_read(&control, bindir, datadir, error) &&
              (control.shut_down ||
               error_set(error, "the server in \"%s\" did not shut down cleanly", datadir));

    control_free(&control);
    return ok;
}

void control_free(Control *control)
{
    arena_free(&control->arena);
    *control = (Control){0};
}
