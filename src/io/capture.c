#include "io/capture.h"

#include <inttypes.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/path.h"
#include "base/signals.h"
#include "io/process.h"

#define QUICK_CHECK_MS 2

typedef struct Capture {
    ProcessSpec spec;
    CaptureOptions options;
    Buf *output;
    Error *error;

    Process *process;
    uv_timer_t timer;
    double started;
    double interrupted; /* when; or 0 */
    bool done;
    int status;
} Capture;

void capture_tick(CaptureTick tick)
{
    if (tick.call != NULL)
        tick.call(tick.context);
}

static void capture_output(void *context, Span bytes)
{
    Capture *capture = context;

    buf_add_span(capture->output, bytes);
    if (capture->options.until != NULL && process_id(capture->process) != 0 &&
        strstr(capture->output->data, capture->options.until) != NULL) {
        kill(process_id(capture->process), SIGTERM);
        capture->options.until = NULL;
    }
}

static void capture_status(void *context, int status)
{
    Capture *capture = context;

    capture->status = status;
    uv_timer_stop(&capture->timer);
}

/* A program that does not heed SIGTERM must not hold up what has set it a time limit. */
static void on_tick(uv_timer_t *timer)
{
    Capture *capture = container_of(timer, Capture, timer);
    const CaptureOptions *options = &capture->options;
    int target = (capture->spec.own_session ? -1 : 1) * process_id(capture->process);
    double now = clock_now();

    if (target == 0 || capture->done)
        return;
    if (options->has_done != NULL && options->has_done(options->subject, abs(target))) {
        capture->done = kill(abs(target), SIGKILL) == 0;
        return;
    }
    capture_tick(options->tick);
    if (capture->interrupted > 0) {
        if (options->seconds > 0 && now > capture->interrupted + 1)
            kill(target, SIGKILL);
        return;
    }
    if (options->seconds > 0 && now > capture->started + (double)options->seconds)
        error_set(capture->error, "%s has not ended within %" PRIu64 " s", options->name,
                  options->seconds);
    else if (!options->interruptible || signals_check(capture->error))
        return;
    capture->interrupted = now;
    kill(target, SIGTERM);
}

static bool run_capture(Capture *capture)
{
    const char *program = capture->spec.arguments[0];
    uint64_t interval = capture->options.has_done ? QUICK_CHECK_MS : SIGNALS_CHECK_MS;
    uv_loop_t loop;
    int result = uv_loop_init(&loop);

    if (result != 0)
        return error_set(capture->error, "could not run \"%s\": %s", program, uv_strerror(result));
    capture->spec.output = capture_output;
    capture->spec.exited = capture_status;
    capture->spec.context = capture;
    uv_timer_init(&loop, &capture->timer);
    capture->process = process_start(&loop, &capture->spec, capture->error);
    if (capture->process != NULL)
        uv_timer_start(&capture->timer, on_tick, interval, interval);
    uv_run(&loop, UV_RUN_DEFAULT);
    uv_close((uv_handle_t *)&capture->timer, NULL);
    uv_run(&loop, UV_RUN_DEFAULT);
    uv_loop_close(&loop);
    if (capture->process == NULL || capture->interrupted > 0)
        return false;
    if (capture->status == 0 || capture->done)
        return true;
    process_error(capture->error, capture->options.name, capture->status);
    return capture->output->length > 0 && error_detail(capture->error, "%s", capture->output->data);
}

bool capture_run(char *const *arguments, CaptureOptions options, Buf *output, Error *error)
{
    options.name = options.name ? options.name : path_name(arguments[0]);
    return run_capture(&(Capture){.spec = {.arguments = arguments,
                                           .environment = options.environment,
                                           .own_session = options.own_session,
                                           .watcher = options.watcher,
                                           .shares_stdio = options.shares_stdio},
                                  .options = options,
                                  .output = output,
                                  .error = error,
                                  .started = clock_now()});
}

bool capture_program(char *const *arguments, char *const *environment, Buf *output, Error *error)
{
    Args english = {0};

    if (environment != NULL)
        args_add_all(&english, environment);
    process_ask_for_english(&english);

    bool ok = capture_run(arguments,
                          (CaptureOptions){.environment = english.items, .interruptible = true},
                          output, error);
    args_free(&english);
    return ok;
}

bool capture_detached(char *const *arguments, bool interruptible, Buf *output, Error *error)
{
    return capture_run(arguments,
                       (CaptureOptions){.own_session = true, .interruptible = interruptible},
                       output, error);
}
