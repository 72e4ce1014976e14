#include "standin/channel.h"

#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/file.h"

#define SOCKET_NAME "calls"
#define RETIRED_MARK "restored"
#define LONGEST_REQUEST ((size_t)1024 * 1024)

struct Channel {
    uv_pipe_t listener;
    void (*received)(void *context, Request *request);
    void *context;
    Request *requests; /* every open one */
    char buffer[4096];
};

static void add_word(Buf *bytes, const char *word)
{
    buf_add(bytes, word, strlen(word) + 1);
}

static void split_words(const Buf *bytes, Args *words)
{
    for (size_t at = 0; at < bytes->length; at += strlen(bytes->data + at) + 1)
        args_add(words, bytes->data + at);
}

static void on_request_closed(uv_handle_t *handle)
{
    Request *request = handle->data;

    call_free(&request->call);
    buf_free(&request->bytes);
    free(request);
}

static void drop(Request *request)
{
    if (uv_is_closing((uv_handle_t *)&request->pipe))
        return;
    for (Request **link = &request->channel->requests; *link != NULL; link = &(*link)->next) {
        if (*link == request) {
            *link = request->next;
            break;
        }
    }
    uv_close((uv_handle_t *)&request->pipe, on_request_closed);
}

static void on_alloc(uv_handle_t *handle, size_t suggested, uv_buf_t *buffer)
{
    Channel *channel = ((Request *)handle->data)->channel;

    *buffer = uv_buf_init(channel->buffer, sizeof(channel->buffer));
}

static void on_read(uv_stream_t *stream, ssize_t length, const uv_buf_t *buffer)
{
    Request *request = stream->data;
    Args words = {0};

    if (length >= 0 && request->bytes.length < LONGEST_REQUEST) {
        buf_add(&request->bytes, buffer->base, (size_t)length);
        return;
    }
    uv_read_stop(stream);
    split_words(&request->bytes, &words);
    if (length == UV_EOF && words.count >= 4) {
        request->from_old_side = text_is(words.items[0], "old");
        call_parse(&request->call, words.items + 3, words.items[2]);
        request->call.repeated = text_is(words.items[1], "again");
        request->channel->received(request->channel->context, request);
    } else {
        drop(request);
    }
    args_free(&words);
}

/* The directory's mode already keeps others out; this holds even if someone changes it. */
static bool is_same_user(const uv_pipe_t *pipe)
{
    struct ucred peer;
    socklen_t size = sizeof(peer);
    uv_os_fd_t fd;

    return uv_fileno((const uv_handle_t *)pipe, &fd) == 0 &&
           getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 && peer.uid == geteuid();
}

static void on_connection(uv_stream_t *listener, int status)
{
    Channel *channel = listener->data;
    Request *request = mem_alloc(1, sizeof(*request));

    request->channel = channel;
    request->next = channel->requests;
    channel->requests = request;
    uv_pipe_init(listener->loop, &request->pipe, 0);
    request->pipe.data = request;
    if (status != 0 || uv_accept(listener, (uv_stream_t *)&request->pipe) != 0 ||
        !is_same_user(&request->pipe) ||
        uv_read_start((uv_stream_t *)&request->pipe, on_alloc, on_read) != 0)
        drop(request);
}

Channel *channel_listen(uv_loop_t *loop, const char *run_directory,
                        void (*received)(void *context, Request *request), void *context,
                        Error *error)
{
    Channel *channel = mem_alloc(1, sizeof(*channel));
    char *path = mem_format("%s/" SOCKET_NAME, run_directory);

    channel->received = received;
    channel->context = context;
    uv_pipe_init(loop, &channel->listener, 0);
    channel->listener.data = channel;

    int result = uv_pipe_bind(&channel->listener, path);
    if (result == 0)
        result = uv_listen((uv_stream_t *)&channel->listener, SOMAXCONN, on_connection);
    if (result != 0) {
        error_set(error, "could not listen on socket \"%s\": %s", path, uv_strerror(result));
        channel_close(channel);
        channel = NULL;
    }
    free(path);
    return channel;
}

static void on_channel_closed(uv_handle_t *handle)
{
    free(handle->data);
}

void channel_close(Channel *channel)
{
    if (channel == NULL)
        return;
    while (channel->requests != NULL)
        drop(channel->requests);
    uv_close((uv_handle_t *)&channel->listener, on_channel_closed);
}

static void on_written(uv_write_t *write, int status)
{
    drop(container_of(write, Request, write));
}

static void send_reply(Request *request, const char *verdict, char *const *words)
{
    buf_truncate(&request->bytes, 0);
    add_word(&request->bytes, verdict);
    for (; *words != NULL; words++)
        add_word(&request->bytes, *words);

    uv_buf_t buffer = uv_buf_init(request->bytes.data, (unsigned)request->bytes.length);
    if (uv_write(&request->write, (uv_stream_t *)&request->pipe, &buffer, 1, on_written) != 0)
        drop(request);
}

void channel_reply_exit(Request *request, int status, const char *text)
{
    send_reply(request, "exit", (char *const[]){status ? "1" : "0", (char *)text, NULL});
}

void channel_reply_exec(Request *request, const Args *arguments)
{
    send_reply(request, "exec", arguments->items);
}

void channel_reply_try(Request *request, const Args *arguments)
{
    send_reply(request, "try", arguments->items);
}

bool channel_retire(const char *run_directory, Error *error)
{
    char *path = mem_format("%s/" RETIRED_MARK, run_directory);
    bool ok = file_replace(path, span_of(""), 0600, error);

    free(path);
    return ok;
}

bool channel_is_retired(const char *run_directory)
{
    return file_exists_in(run_directory, RETIRED_MARK);
}

bool channel_ask(const char *run_directory, bool from_old_side, const Call *call, Args *reply,
                 Error *error)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    Buf bytes = {0};
    char chunk[4096];
    ssize_t length = -1;

    (void)snprintf(address.sun_path, sizeof(address.sun_path), "%s/" SOCKET_NAME, run_directory);
    add_word(&bytes, from_old_side ? "old" : "new");
    add_word(&bytes, call->repeated ? "again" : "first");
    add_word(&bytes, call->endpoint.options ? call->endpoint.options : "");
    vec_each (argument, &call->arguments)
        add_word(&bytes, *argument);
    if (fd >= 0 && connect(fd, (struct sockaddr *)&address, sizeof(address)) == 0 &&
        file_write_all(fd, bytes.data, bytes.length) && shutdown(fd, SHUT_WR) == 0) {
        buf_truncate(&bytes, 0);
        while ((length = read(fd, chunk, sizeof(chunk))) > 0)
            buf_add(&bytes, chunk, (size_t)length);
    }
    if (length == 0)
        split_words(&bytes, reply);
    if (fd >= 0)
        close(fd);
    buf_free(&bytes);
    return reply->count >= 3 || error_set(error, "the pg_hoist that runs this upgrade is gone");
}
