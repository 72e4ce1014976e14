#include "verify/verify.h"

#include <stdlib.h>

#include "io/query.h"
#include "plan/session.h"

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

void differences_free(Differences *differences)
{
    vec_each (difference, differences)
        error_clear(&difference->error);
    free(differences->items);
    *differences = (Differences){0};
}

/* NULL if no further difference is wanted, or the key has one. */
static Error *blame(Check *check, const Fact *fact)
{
    Differences *found = &check->found;

    if (found->count >= check->most ||
        (check->class->comparison != COMPARE_INVARIANT && found->count > 0 &&
         found->items[found->count - 1].key == fact->key))
        return NULL;
    vec_push(found, ((Difference){.key = fact->key}));

    Error *error = &found->items[found->count - 1].error;
    error_set(error, "%s \"%.*s\" in database \"%s\" does not match the old cluster",
              check->class->noun, SPAN_ARGS(fact->name), check->survey->database);
    return error;
}

static Span shown(Span value)
{
    return span_is(value, "\\N") ? span_of("none") : value;
}

static void blame_fields(Check *check, Fact old, Fact new)
{
    Error *error = blame(check, &old);
    Span labels = span_of(check->class->fields);
    Span label;
    Span before;
    Span after;

    if (error == NULL)
        return;
    if (!span_equal(old.name, new.name))
        error_detail(error, "In its place the new cluster has \"%.*s\".", SPAN_ARGS(new.name));
    while (span_split(&labels, ',', &label) && span_split(&old.fields, '\t', &before) &&
           span_split(&new.fields, '\t', &after))
        if (!span_equal(before, after))
            error_detail(error, "%.*s: %.*s in the old cluster, %.*s in the new.", SPAN_ARGS(label),
                         SPAN_ARGS(shown(before)), SPAN_ARGS(shown(after)));
}

static void blame_missing(Check *check)
{
    Fact old = parse_fact(check->expected.row);
    Error *error = blame(check, &old);

    if (error != NULL)
        error_detail(error, "It is missing or different in the new cluster.");
    if (error != NULL && check->class->tag == FACTS_OF_VIEW_COLUMNS)
        error_hint(error,
                   "Its stored rows may be misread. Refresh the view WITH NO DATA before the "
                   "upgrade, or refresh it right afterwards.");
    survey_advance(&check->expected);
}

static void blame_extra(Check *check, const Fact *new)
{
    Error *error = blame(check, new);

    if (error != NULL && check->class->comparison == COMPARE_INVARIANT)
        error_detail(error, "In the new cluster %.*s.", SPAN_ARGS(new->fields));
    else if (error != NULL)
        error_detail(error, "Only the new cluster has it.");
}

void check_begin(Check *check, const FactClass *class, const Survey *survey, size_t most)
{
    *check = (Check){.class = class, .survey = survey, .most = most};
    survey_seek(&check->expected, survey, class->tag);
}

static bool take_expected(Check *check, Span row)
{
    bool same = check->expected.row.start != NULL && span_equal(row, check->expected.row);

    if (same)
        survey_advance(&check->expected);
    return same;
}

void check_row(Check *check, Span row)
{
    const Span *expected = &check->expected.row;

    if (take_expected(check, row))
        return;

    Fact new = parse_fact(row);
    while (expected->start != NULL && parse_fact(*expected).key < new.key)
        blame_missing(check);
    if (take_expected(check, row) || check->class->comparison == COMPARE_SUBSET)
        return;
    if (expected->start == NULL || parse_fact(*expected).key > new.key) {
        blame_extra(check, &new);
    } else {
        blame_fields(check, parse_fact(*expected), new);
        survey_advance(&check->expected);
    }
}

bool check_end(Check *check, Error *error)
{
    while (check->expected.row.start != NULL)
        blame_missing(check);

    bool ok = !check->expected.failed ||
              error_set(error, "could not read file \"%s\"", check->survey->path);
    survey_release(&check->expected);
    return ok;
}
