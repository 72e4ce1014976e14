#include "report/trace.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "base/json.h"
#include "base/log.h"

static void write_text(Trace *trace, const char *text)
{
    if (!error_is_set(&trace->error) && !file_write_all(trace->fd, text, strlen(text)))
        error_file(&trace->error, "write trace file", trace->path);
}

static void write_event(Trace *trace, const char *separator, json_t *event)
{
    char *text = json_dumps(event, JSON_COMPACT);
    char *line = mem_format("%s%s", separator, text ? text : "{}");

    write_text(trace, line);
    free(line);
    free(text);
    json_decref(event);
}

static json_t *naming(const char *what, size_t lane, const char *name)
{
    return json_pack("{ss ss si sI s{ss}}", "ph", "M", "name", what, "pid", 1, "tid",
                     (json_int_t)lane, "args", "name", name);
}

bool trace_open(Trace *trace, const char *path, Error *error)
{
    *trace = (Trace){.fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600)};
    if (trace->fd < 0)
        return error_file(error, "open trace file", path);
    trace->path = path;
    write_event(trace, "[", naming("process_name", 1, "pg_hoist"));
    return true;
}

/* A lane is a thread to the format, numbered from 1 as they are first used. */
static size_t find_lane(Trace *trace, const char *name)
{
    vec_each (lane, &trace->lanes)
        if (text_is(*lane, name))
            return (size_t)(lane - trace->lanes.items) + 1;
    args_add(&trace->lanes, name);
    write_event(trace, ",\n", naming("thread_name", trace->lanes.count, name));
    return trace->lanes.count;
}

void trace_add(Trace *trace, TraceSpan span)
{
    json_int_t start = (json_int_t)(span.start * 1e6);

    if (trace->path == NULL)
        return;

    size_t lane = find_lane(trace, span.lane);
    write_event(trace, ",\n",
                json_pack("{ss ss si sI sI sI s{so so}}", "ph", "X", "name", span.name, "pid", 1,
                          "tid", (json_int_t)lane, "ts", start, "dur",
                          (json_int_t)(span.end * 1e6) - start, "args", "database",
                          json_text(span.database), "detail", json_text(span.detail)));
}

void trace_close(Trace *trace)
{
    if (trace->path == NULL)
        return;
    write_text(trace, "]\n");
    close(trace->fd);
    log_error(&trace->error, "warning");
    error_clear(&trace->error);
    args_free(&trace->lanes);
    *trace = (Trace){0};
}
