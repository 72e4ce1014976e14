#include "config/parameters.h"

#include <string.h>
#include <strings.h>

#include "base/lines.h"
#include "base/path.h"
#include "io/capture.h"
#include "io/process.h"

/* Every version has it. */
#define ANY_PARAMETER "port"

static const char *const renamed[][2] = {
    {"force_parallel_mode", "debug_parallel_query"},
    {"min_parallel_relation_size", "min_parallel_table_scan_size"},
    {"ssl_ecdh_curve", "ssl_groups"},
    {"trigger_file", "promote_trigger_file"},
    {"wal_keep_segments", "wal_keep_size"},
};

static bool run_server(Parameters *parameters, const char *const *words, Buf *output)
{
    Args command = {0};
    Error refusal = {0};

    args_add(&command, path_join(&parameters->arena, parameters->bindir, "postgres"));
    args_add_all(&command, (char *const *)words);

    bool ok = capture_program(command.items, NULL, output, &refusal);
    error_clear(&refusal);
    args_free(&command);
    return ok;
}

/* "setting" is NAME=VALUE, or NULL. */
static bool answers(Parameters *parameters, const char *name, const char *setting)
{
    Span question = span_of(setting ? setting : name);
    Buf output = {0};

    if (map_get(&parameters->answers, question) == MAP_NONE)
        *map_slot(&parameters->answers, question) = run_server(
            parameters,
            (const char *[]){"-C", name, "-D", parameters->private_directory, "-c",
                             "config_file=/dev/null", setting ? "-c" : NULL, setting, NULL},
            &output);
    buf_free(&output);
    return map_get(&parameters->answers, question);
}

/* This spares a run of the server for each name.  The list lacks the parameters for developers. */
static void note_described(Parameters *parameters)
{
    Buf output = {0};

    if (run_server(parameters, (const char *[]){"--describe-config", NULL}, &output))
        for (Span rest = buf_span(&output), name, details; lines_next(&rest, &name, &details);)
            *map_slot(&parameters->answers, name) = true;
    buf_free(&output);
}

static bool can_answer(Parameters *parameters)
{
    return answers(parameters, ANY_PARAMETER, ANY_PARAMETER "=1");
}

bool parameters_exists(Parameters *parameters, const char *name)
{
    if (parameters->answers.count == 0)
        note_described(parameters);
    return strchr(name, '.') != NULL || answers(parameters, name, NULL) || !can_answer(parameters);
}

bool parameters_takes(Parameters *parameters, const char *name, const char *value)
{
    return answers(parameters, ANY_PARAMETER,
                   arena_format(&parameters->arena, "%s=%s", name, value)) ||
           !can_answer(parameters);
}

const char *parameters_successor(Parameters *parameters, const char *name)
{
    for (size_t i = 0; i < lengthof(renamed); i++)
        if (strcasecmp(name, renamed[i][0]) == 0 && answers(parameters, renamed[i][1], NULL))
            return renamed[i][1];
    return NULL;
}

void parameters_free(Parameters *parameters)
{
    map_free(&parameters->answers);
    arena_free(&parameters->arena);
}
