#include "cli/restore_options.h"

/* Returns 0 for a name that is none. */
static unsigned section_bit(const char *name)
{
    static const char *const sections[] = {[SECTION_PRE_DATA] = "pre-data",
                                           [SECTION_DATA] = "data",
                                           [SECTION_POST_DATA] = "post-data"};

    for (unsigned section = SECTION_PRE_DATA; section <= SECTION_POST_DATA; section++)
        if (text_is(name, sections[section]))
            return 1U << section;
    return 0;
}

static bool needs_listing(OptionId id)
{
    return id == OPTION_SELECTION || id == OPTION_FILTER || id == OPTION_NO_SCHEMA ||
           id == OPTION_PARTS;
}

/* A listing must know these too: a comment is selected only if its object is, by all options. */
static bool bears_on_listing(OptionId id)
{
    return needs_listing(id) || id == OPTION_CREATE || id == OPTION_CLEAN ||
           id == OPTION_SCHEMA_ONLY || id == OPTION_DATA_ONLY || id == OPTION_SECTION ||
           id == OPTION_NO_PRIVILEGES || id == OPTION_NO_COMMENTS;
}

/* Returns 0 for a value that is not valid. */
static uint64_t count_jobs(const Options *options)
{
    const char *value = options->values[OPTION_JOBS];
    uint64_t jobs = 1;

    return value == NULL || span_to_uint(span_of(value), INT32_MAX, &jobs) ? jobs : 0;
}

/* The newest that the options need. */
static Feature find_feature(const Options *options)
{
    const char *const *values = options->values;

    if (values[OPTION_NO_SCHEMA] || values[OPTION_PARTS])
        return FEATURE_RESTORE_PARTS;
    vec_each (given, &options->given)
        if (given->option->id == OPTION_FILTER || text_is(given->option->name, "transaction-size"))
            return FEATURE_RESTORE_FILTER;
    return values[OPTION_NO_ACCESS_METHODS] ? FEATURE_RESTORE_METHODS : FEATURE_NONE;
}

/* Returns why pg_restore would complain, or NULL. */
static const char *find_mistake(const Options *options, Arena *arena)
{
    const char *const *values = options->values;

    if (error_is_set(&options->problem))
        return arena_format(arena, "of its options: %s", options->problem.message.data);
    vec_each (given, &options->given) {
        if (given->option->id == OPTION_SECTION && section_bit(given->value) == 0)
            return "a section is unknown";
        if (given->option->id == OPTION_FILTER && text_is(given->value, "-") &&
            options->operands.count == 0)
            return "the filter and the archive are both on standard input";
    }
    if (values[OPTION_DBNAME] == NULL && values[OPTION_NOT_ACCELERATED] == NULL)
        return "no database is given";
    if (options->operands.count > 1 ||
        (values[OPTION_DATA_ONLY] && (values[OPTION_SCHEMA_ONLY] || values[OPTION_CLEAN])) ||
        (values[OPTION_IF_EXISTS] && !values[OPTION_CLEAN]))
        return "its options do not fit together";
    return count_jobs(options) == 0 ? "the number of jobs is not valid" : NULL;
}

void restore_options_read(RestoreOptions *restore, const Options *options, Arena *arena)
{
    const char *const *values = options->values;

    *restore = (RestoreOptions){
        .spec = {.selection = {.create = values[OPTION_CREATE],
                               .clean = values[OPTION_CLEAN],
                               .if_exists = values[OPTION_IF_EXISTS],
                               .schema_only = values[OPTION_SCHEMA_ONLY],
                               .data_only = values[OPTION_DATA_ONLY],
                               .no_owner = values[OPTION_NO_OWNER],
                               .no_privileges = values[OPTION_NO_PRIVILEGES],
                               .no_comments = values[OPTION_NO_COMMENTS],
                               .no_tablespaces = values[OPTION_NO_TABLESPACES],
                               .no_access_methods = values[OPTION_NO_ACCESS_METHODS],
                               .several_jobs = count_jobs(options) > 1},
                 .role = values[OPTION_ROLE],
                 .exit_on_error = values[OPTION_EXIT_ON_ERROR],
                 .no_schema = values[OPTION_DATA_ONLY] || values[OPTION_NO_SCHEMA],
                 .disable_triggers = values[OPTION_DISABLE_TRIGGERS],
                 .skip_failed_tables = values[OPTION_SKIP_FAILED_TABLES],
                 .verbose = values[OPTION_VERBOSE]},
        .refusal = find_mistake(options, arena),
        .feature = find_feature(options)};
    restore->wrong = restore->refusal != NULL;
    vec_each (given, &options->given) {
        const Option *option = given->option;

        if (option->id == OPTION_SECTION)
            restore->spec.selection.sections |= section_bit(given->value);
        if (option->id == OPTION_NOT_ACCELERATED && restore->refusal == NULL)
            restore->refusal =
                arena_format(arena, "option \"--%s\" is not accelerated", option->name);
        if (bears_on_listing(option->id))
            args_add(&restore->selecting,
                     option->argument ? arena_format(arena, "--%s=%s", option->name, given->value)
                                      : arena_format(arena, "--%s", option->name));
        restore->needs_listing |= needs_listing(option->id);
    }
}
