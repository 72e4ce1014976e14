#include "upgrade/verify.h"

typedef struct Fact {
    uint64_t key;
    Span name;
    Span fields;
} Fact;

static Fact parse_fact(Span row)
{
    Fact fact = {.name = span_of("")};
    Span tag;
    Span key;

    if (span_split(&row, '\t', &tag) && span_split(&row, '\t', &key) &&
        span_to_uint(key, UINT64_MAX, &fact.key))
        span_split(&row, '\t', &fact.name);
    fact.fields = row.start ? row : span_of("");
    return fact;
}

static void blame(Check *check, const Fact *fact)
{
    error_set(&check->error, "%s \"%.*s\" in database \"%s\" does not match the old cluster",
              check->class->noun, SPAN_ARGS(fact->name), check->database);
    error_hint(&check->error, "No data file has been transferred. Please report this; stock "
                              "pg_upgrade does not make this check.");
}

static Span shown(Span value)
{
    return span_is(value, "\\N") ? span_of("none") : value;
}

static void explain_fields(Check *check, Fact old, Fact new)
{
    Span labels = span_of(check->class->fields);
    Span label;
    Span before;
    Span after;

    if (!span_equal(old.name, new.name))
        error_detail(&check->error, "In its place the new cluster has \"%.*s\".",
                     SPAN_ARGS(new.name));
    while (span_split(&labels, ',', &label) && span_split(&old.fields, '\t', &before) &&
           span_split(&new.fields, '\t', &after))
        if (!span_equal(before, after))
            error_detail(&check->error, "%.*s: %.*s in the old cluster, %.*s in the new.",
                         SPAN_ARGS(label), SPAN_ARGS(shown(before)), SPAN_ARGS(shown(after)));
}

static void blame_missing(Check *check)
{
    Fact old = parse_fact(check->expected.row);

    blame(check, &old);
    error_detail(&check->error, "It is missing or different in the new cluster.");
}

static void blame_difference(Check *check, Span row)
{
    Fact new = parse_fact(row);
    Fact old = parse_fact(check->expected.row);

    if (check->class->comparison == COMPARE_INVARIANT) {
        blame(check, &new);
        error_detail(&check->error, "In the new cluster %.*s.", SPAN_ARGS(new.fields));
    } else if (check->expected.row.start == NULL || new.key < old.key) {
        blame(check, &new);
        error_detail(&check->error, "Only the new cluster has it.");
    } else if (new.key > old.key) {
        blame_missing(check);
    } else {
        blame(check, &old);
        explain_fields(check, old, new);
    }
}

void check_begin(Check *check, const FactClass *class, const Survey *survey, const char *database)
{
    *check = (Check){.class = class, .survey = survey, .database = database};
    survey_seek(&check->expected, survey, class->tag);
}

void check_row(Check *check, Span row)
{
    if (error_is_set(&check->error))
        return;
    if (check->expected.row.start != NULL && span_equal(row, check->expected.row))
        survey_advance(&check->expected);
    else if (check->class->comparison != COMPARE_SUBSET)
        blame_difference(check, row);
}

bool check_end(Check *check, Error *error)
{
    if (check->expected.failed)
        error_set(&check->error, "could not read file \"%s\"", check->survey->path);
    else if (!error_is_set(&check->error) && check->expected.row.start != NULL)
        blame_missing(check);

    bool ok = !error_is_set(&check->error);
    error_copy(error, &check->error);
    error_clear(&check->error);
    survey_release(&check->expected);
    return ok;
}
