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
static Error *blame(Check *check, const Fact *fact, bool unsurveyed)
{
    Differences *found = &check->found;

    if (found->count >= check->most ||
        (check->comparison != COMPARE_INVARIANT && found->count > 0 &&
         found->items[found->count - 1].key == fact->key))
        return NULL;
    vec_push(found,
             ((Difference){.class = check->class, .key = fact->key, .unsurveyed = unsurveyed}));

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
    Error *error = blame(check, &old, false);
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
    Error *error = blame(check, &old, false);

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
    Error *error = blame(check, new, true);

    if (error != NULL && check->comparison == COMPARE_INVARIANT)
        error_detail(error, "In the new cluster %.*s.", SPAN_ARGS(new->fields));
    else if (error != NULL)
        error_detail(error, "Only the new cluster has it.");
}

void check_begin(Check *check, const FactClass *class, const Survey *survey, size_t most)
{
    *check =
        (Check){.class = class, .comparison = class->comparison, .survey = survey, .most = most};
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
    if (take_expected(check, row) || check->comparison == COMPARE_SUBSET)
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

static void on_live_row(void *check, Span row)
{
    check_row(check, row);
}

/* Replaces the check's findings with what has changed in the live database since its survey. */
static bool find_changes(Check *check, const FactClass *class, const Survey *survey,
                         const Endpoint *live, Error *error)
{
    Buf sql = {0};

    differences_free(&check->found);
    check_begin(check, class, survey, SIZE_MAX);
    check->comparison = COMPARE_EQUAL;
    session_for_facts(survey->scope.old_major, &sql);
    facts_query(class, &survey->scope, &sql);

    bool ok = query_copy(live, survey->database, sql.data, on_live_row, check, error);
    buf_free(&sql);
    return check_end(check, error) && ok;
}

static int compare_keys(const void *a, const void *b)
{
    uint64_t left = ((const Difference *)a)->key;
    uint64_t right = ((const Difference *)b)->key;

    return (left > right) - (left < right);
}

/* What only the dump has may have come and gone between the two readings. */
static bool is_explained(const Difference *difference, const Differences *changes)
{
    if (difference->unsurveyed)
        return changes->count > 0 || difference->class->tag == FACTS_OF_LARGE_OBJECTS;
    return changes->count > 0 &&
           bsearch(difference, changes->items, changes->count, sizeof(Difference), compare_keys);
}

bool verify_confirm(Differences *differences, const Endpoint *live, const char *survey_path,
                    Error *error)
{
    Check check = {0};
    Survey survey;
    size_t kept = 0;
    bool ok = differences->count == 0 || survey_load(&survey, survey_path, error);

    vec_each (difference, differences) {
        const FactClass *class = difference->class;
        bool doubtful = class->comparison != COMPARE_INVARIANT;

        if (ok && doubtful && class != check.class)
            ok = find_changes(&check, class, &survey, live, error);
        if (ok && doubtful && is_explained(difference, &check.found))
            error_clear(&difference->error);
        else
            differences->items[kept++] = *difference;
    }
    differences->count = kept;
    differences_free(&check.found);
    return ok;
}
