#include "engine/request.h"

void request_default_dump(DumpRequest *request, Major major)
{
    *request = (DumpRequest){.statistics = major_has(major, FEATURE_STATISTICS_TRANSFER),
                             .sequence_values = true};
    args_add_all(&request->options, request->statistics ? (char *[]){"--no-data", "--sequence-data",
                                                                     "--statistics", NULL}
                                                        : (char *[]){"--schema-only", NULL});
    args_add_all(&request->options, (char *[]){"--quote-all-identifiers", "--binary-upgrade",
                                               "--format=custom", NULL});
}

void request_default_restore(RestoreRequest *request)
{
    *request = (RestoreRequest){0};
    args_add_all(&request->options, (char *[]){"--create", "--exit-on-error", NULL});
}

void request_copy_restore(RestoreRequest *to, const RestoreRequest *from)
{
    *to = (RestoreRequest){0};
    args_add_all(&to->options, from->options.items);
    buf_add_span(&to->unknown_option, buf_span(&from->unknown_option));
}

void request_free_dump(DumpRequest *request)
{
    args_free(&request->options);
    buf_free(&request->connection_tail);
}

void request_free_restore(RestoreRequest *request)
{
    args_free(&request->options);
    buf_free(&request->unknown_option);
}
