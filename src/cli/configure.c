#include "cli/configure.h"

#include <inttypes.h>
#include <sched.h>
#include <stdlib.h>
#include <strings.h>

#include "base/file.h"

#define MOST_JOBS 1024
#define DEFAULT_SPOOL_MB 1024

static size_t usable_cpus(void)
{
    cpu_set_t set;

    return sched_getaffinity(0, sizeof(set), &set) == 0 ? (size_t)CPU_COUNT(&set) : 1;
}

static bool read_switch(const char *variable, bool *value, Error *error)
{
    const char *text = getenv(variable);

    *value = text == NULL || text[0] == '\0' || strcasecmp(text, "on") == 0;
    if (*value || strcasecmp(text, "off") == 0)
        return true;
    error_set(error, "invalid value \"%s\" for %s", text, variable);
    return error_hint(error, "Use \"on\" or \"off\".");
}

static bool read_number(const char *variable, uint64_t most, uint64_t *value, Error *error)
{
    const char *text = getenv(variable);

    if (text_is_empty(text) || (span_to_uint(span_of(text), most, value) && *value > 0))
        return true;
    error_set(error, "invalid value \"%s\" for %s", text, variable);
    return error_hint(error, "Use a number from 1 to %" PRIu64 ".", most);
}

bool configure(Settings *settings, const Options *options, Arena *arena, Error *error)
{
    uint64_t jobs = usable_cpus();
    uint64_t spool = DEFAULT_SPOOL_MB;

    if (!read_number("PG_HOIST_JOBS", MOST_JOBS, &jobs, error) ||
        !read_number("PG_HOIST_SPOOL_MB", INT32_MAX, &spool, error))
        return false;
    *settings = (Settings){.jobs = (size_t)jobs, .spool_bytes = spool * 1024 * 1024};
    if (!read_switch("PG_HOIST_SHORTCUTS", &settings->shortcuts, error) ||
        !read_switch("PG_HOIST_PIPELINE", &settings->pipeline, error))
        return false;
    if (options == NULL)
        return true;

    /* pg_upgrade takes any -j, and runs serially for whatever is not a number above 1. */
    if (options->values[OPTION_JOBS] != NULL) {
        long given = strtol(options->values[OPTION_JOBS], NULL, 10);

        settings->jobs = (size_t)MIN_OF(MAX_OF(given, 1), MOST_JOBS);
    }
    settings->shortcuts &= options->values[OPTION_NO_SHORTCUTS] == NULL;
    settings->pipeline &= options->values[OPTION_NO_PIPELINE] == NULL;
    if (options->values[OPTION_REPORT] != NULL)
        settings->report = path_absolute(arena, options->values[OPTION_REPORT]);
    if (options->values[OPTION_STAGE] != NULL)
        settings->stage = path_absolute(arena, options->values[OPTION_STAGE]);
    return true;
}
