#include "engine/request.h"

void request_default_dump(DumpRequest *request, Major major, DumpChoices choices)
{
    bool transfers = major_has(major, FEATURE_STATISTICS_TRANSFER);

    *request = (DumpRequest){.statistics = transfers && !choices.no_statistics,
                             .sequence_values = !choices.swap};
    args_add(&request->options, transfers ? "--no-data" : "--schema-only");
    if (transfers && request->sequence_values)
        args_add(&request->options, "--sequence-data");
    if (transfers)
        args_add(&request->options, request->statistics ? "--statistics" : "--no-statistics");
    if (choices.verbose)
        args_add(&request->options, "--verbose");
    args_add_all(&request->options, (char *[]){"--quote-all-identifiers", "--binary-upgrade",
                                               "--format=custom", NULL});
}

/* The archive goes into a pipe, and the version of the protocol does not show in it. */
static bool is_within(const DumpRequest *part, const DumpRequest *whole)
{
    vec_each (option, &part->options)
        if (!text_is(*option, "--no-sync") && !args_contain(&whole->options, *option))
            return false;
    return part->connection_tail.length == 0 ||
           text_is(part->connection_tail.data, " max_protocol_version=3.0");
}

bool request_dumps_alike(const DumpRequest *a, const DumpRequest *b)
{
    return is_within(a, b) && is_within(b, a);
}

void request_copy_dump(DumpRequest *to, const DumpRequest *from)
{
    *to = (DumpRequest){.statistics = from->statistics,
                        .sequence_values = from->sequence_values,
                        .unfamiliar = from->unfamiliar};
    args_add_all(&to->options, from->options.items);
    buf_add_span(&to->connection_tail, buf_span(&from->connection_tail));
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
