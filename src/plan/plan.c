#include "plan/plan.h"

#include <libpq-fe.h>
#include <stdlib.h>
#include <string.h>

#include "plan/effects.h"
#include "plan/names.h"
#include "plan/opaque.h"

/* Bytes of SQL that cost one unit of weight, beyond the weight of the entry's kind. */
#define BYTES_PER_WEIGHT 100

/* The same for stored data, and how much compression is taken to have saved. */
#define DATA_BYTES_PER_WEIGHT 400
#define COMPRESSION_RATIO 8

typedef struct Touch {
    Relation *relation;
    bool exclusive;
} Touch;

typedef struct Builder {
    Plan *plan;
    Graph *graph;
    const PlanData *data; /* NULL in an upgrade */
    bool all_serial;
    Names names;
    Script script;      /* of the current entry */
    VEC(Touch) touches; /* the relations of the current entry */

    /* By entry. */
    uint32_t *step_of;
    Claim *object_claims;
    Relation **home; /* the relation that the entry is, or is a part of */
    bool *opaque;
    Effect *effects; /* NULL in an upgrade */

    /* By relation. */
    Claim *relation_claims;
    Claim *family_claims;
    bool *evaluates_opaque;
    uint32_t *data_weights;

    Gate everything;
    Gate definitions;
    Gate loads;
    uint32_t floor;       /* every new step follows this one */
    uint32_t values_wait; /* what the current run of data and statistics follows */
    Claim data_order;
    Claim grant_order;
    bool paused;
    const char *tablespace;
    const char *tableam;
} Builder;

static size_t position_of(const Builder *builder, const ArchiveEntry *entry)
{
    return archive_position(builder->plan->archive, entry);
}

static Effect effect_of(const Builder *builder, const ArchiveEntry *entry)
{
    return builder->effects ? builder->effects[position_of(builder, entry)] : EFFECT_NONE;
}

const ArchiveEntry *plan_subject(const Archive *archive, const ArchiveEntry *entry)
{
    return entry->dependency_count > 0 ? archive_dependency(archive, entry, 0) : NULL;
}

uint32_t plan_listed_objects(const ArchiveEntry *list)
{
    uint32_t count = 0;

    if (list != NULL && text_is(list->desc, "BLOB METADATA"))
        for (const char *p = archive_object_list(list); (p = strchr(p, '\n')) != NULL; p++)
            count++;
    return count;
}

static bool has_statement(const Script *script, const char *pattern)
{
    vec_each (statement, &script->statements) {
        Cursor cursor = statement->tokens;

        if (sql_take(&cursor, pattern, NULL))
            return true;
    }
    return false;
}

static void touch(Builder *builder, Relation *relation, bool exclusive)
{
    if (relation != NULL)
        vec_push(&builder->touches, ((Touch){relation, exclusive}));
}

/* Whether an entry alters a relation that it refers to, or only needs it to stay as it is. */
static bool alters(const ArchiveEntry *entry, const Kind *kind, const Relation *other)
{
    if (kind->lane == LANE_REMARK || text_starts_with(entry->desc, "SEQUENCE"))
        return true;
    if (kind->lane == LANE_PART)
        return !text_is(other->entry->desc, "SEQUENCE");

    /* INHERIT holds a self-conflicting lock on the parent. */
    return (kind->flags & KIND_CONSTRAINS) && other->inherited_from && !entry->inherits_directly;
}

static bool is_above(const Relation *ancestor, const Relation *relation)
{
    while (relation != NULL && relation->parent != ancestor)
        relation = relation->parent;
    return relation != NULL;
}

/* Recorded dependencies are incomplete, so the relations that the SQL names count too. */
static void collect_touches(Builder *builder, const ArchiveEntry *entry, const Kind *kind)
{
    Relations *relations = &builder->plan->relations;
    const Token *tokens = builder->script.tokens.items;

    builder->touches.count = 0;
    touch(builder, relations_of_entry(relations, entry), true);
    for (size_t i = 0; kind->lane != LANE_REMARK && i + 2 < builder->script.tokens.count; i++) {
        Cursor cursor = {tokens + i, tokens + i + 3};
        Relation *other;
        Span name;

        if (token_is(tokens + i + 1, ".") && sql_take(&cursor, "%q", &name) &&
            (other = relations_named(relations, name)) != NULL)
            touch(builder, other, alters(entry, kind, other));
    }
    for (uint32_t i = 0; i < entry->dependency_count; i++) {
        const ArchiveEntry *needed = archive_dependency(builder->plan->archive, entry, i);
        Relation *other = needed ? builder->home[position_of(builder, needed)] : NULL;

        /* A partition's index depends on its parent's, but leaves the parent alone. */
        if (other != NULL &&
            (builder->touches.count == 0 || !is_above(other, builder->touches.items[0].relation)))
            touch(builder, other, alters(entry, kind, other));
    }
}

/* Expressions of one member of a tree are evaluated for commands on any other. */
static bool *opaque_flag(Builder *builder, Relation *relation)
{
    relation = relation->family ? relation->family : relations_root(relation);
    return &builder->evaluates_opaque[relations_index(&builder->plan->relations, relation)];
}

static bool evaluates_opaque(Builder *builder, const ArchiveEntry *entry, const Kind *kind)
{
    bool found = builder->opaque[position_of(builder, entry)];

    if (!(kind->flags & KIND_EVALUATES))
        return false;
    if (found && builder->touches.count > 0)
        *opaque_flag(builder, builder->touches.items[0].relation) = true;
    vec_each (each, &builder->touches)
        found |= each->exclusive && *opaque_flag(builder, each->relation);
    return found;
}

/* Where the archive does create relations, an entry that names none may have lost its edge. */
static bool is_independent(const Builder *builder, const ArchiveEntry *entry, const Kind *kind)
{
    return (kind->flags & KIND_INDEPENDENT) &&
           (builder->plan->relations.all.count == 0 || text_is(entry->desc, "BLOBS") ||
            (builder->data == NULL && kind_is_catalog_data(entry)));
}

static bool is_serial(Builder *builder, const ArchiveEntry *entry, const Kind *kind)
{
    const Script *script = &builder->script;

    switch (kind->lane) {
    case LANE_DEFINITION:
        /* Base and range types bring shell types, functions and more generated names. */
        return text_is(entry->desc, "TYPE") && !has_statement(script, "CREATE TYPE %q AS ENUM") &&
               !has_statement(script, "CREATE TYPE %q AS (");
    case LANE_RELATION:
        /* Before 14, pg_dump attached a partition in the entry that creates it. */
        return evaluates_opaque(builder, entry, kind) ||
               has_statement(script, "ALTER TABLE ONLY %q ATTACH PARTITION");
    case LANE_PART:
        return evaluates_opaque(builder, entry, kind) ||
               (builder->touches.count == 0 && !is_independent(builder, entry, kind)) ||
               has_statement(script, "ALTER DOMAIN");
    case LANE_REMARK:
        return plan_subject(builder->plan->archive, entry) == NULL && kind_pass(entry) == PASS_MAIN;
    case LANE_LARGE_OBJECT:
        return false;
    default:
        return true;
    }
}

/*
 * A command on a parent may reach all that is below it.  So every step shares the ancestors of
 * its relations, which makes an exclusive claim on a parent cover its subtree.
 */
static void claim_relation(Builder *builder, Relation *relation, bool exclusive)
{
    const Relations *relations = &builder->plan->relations;
    Graph *graph = builder->graph;

    (exclusive ? graph_own : graph_share)(
        graph, &builder->relation_claims[relations_index(relations, relation)]);
    for (const Relation *above = relation->parent; above != NULL; above = above->parent)
        graph_share(graph, &builder->relation_claims[relations_index(relations, above)]);
    if (relation->family != NULL)
        (exclusive && relation->inherited_from ? graph_own : graph_share)(
            graph, &builder->family_claims[relations_index(relations, relation->family)]);
}

/* A foreign key on or to a partitioned table gets one derived constraint for each partition. */
static void claim_derived_names(Builder *builder)
{
    bool derives = false;

    vec_each (each, &builder->touches)
        derives |= each->relation->first_child != NULL;
    vec_each (each, &builder->touches) {
        const char *claimed = NULL;

        for (const Relation *member = each->relation; derives && member != NULL;
             member = relations_next_below(each->relation, member)) {
            if (member->entry->schema != claimed)
                names_claim_constraints(&builder->names, member->entry->schema, true);
            claimed = member->entry->schema;
        }
    }
}

static void claim_names(Builder *builder, const ArchiveEntry *entry, const Kind *kind)
{
    if (kind->flags & KIND_MAKES_TYPE)
        names_claim_array_type(&builder->names, entry);
    if (text_is(entry->desc, "FK CONSTRAINT"))
        claim_derived_names(builder);
    if (kind->flags & KIND_CONSTRAINS) {
        names_claim_constraints(&builder->names, entry->schema, false);
        if (major_has(builder->plan->major, FEATURE_NAMED_NOT_NULL) ||
            text_is(entry->desc, "DOMAIN"))
            names_claim_not_null(&builder->names, entry, &builder->script);
    }
}

static void claim_subject(Builder *builder, const ArchiveEntry *entry)
{
    const ArchiveEntry *subject = plan_subject(builder->plan->archive, entry);
    bool plentiful = builder->touches.count > 0 ||
                     (subject != NULL && kind_of(subject)->lane == LANE_LARGE_OBJECT);

    if (subject != NULL)
        graph_own(builder->graph, &builder->object_claims[position_of(builder, subject)]);

    /* A grantor other than the owner needs the earlier grants, on the schema above all. */
    if (kind_pass(entry) != PASS_MAIN &&
        (!plentiful || has_statement(&builder->script, "SET SESSION AUTHORIZATION")))
        graph_own(builder->graph, &builder->grant_order);
}

static void claim_all(Builder *builder, const ArchiveEntry *entry, const Kind *kind)
{
    for (uint32_t i = 0; i < entry->dependency_count; i++) {
        const ArchiveEntry *needed = archive_dependency(builder->plan->archive, entry, i);

        if (needed != NULL)
            graph_after(builder->graph, builder->step_of[position_of(builder, needed)] - 1);
    }

    /* The indexes of a loaded table take long, and plain ones can be built side by side. */
    bool side_by_side = builder->data != NULL && text_is(entry->desc, "INDEX") &&
                        builder->script.statements.count == 1;
    if (entry->has_data && builder->data != NULL && builder->data->in_order)
        graph_own(builder->graph, &builder->data_order);
    vec_each (each, &builder->touches) {
        claim_relation(builder, each->relation,
                       each->exclusive && !(side_by_side && each->relation->first_child == NULL));
        if (kind->flags & KIND_WHOLE_TREE)
            claim_relation(builder, relations_root(each->relation), true);
    }
    if (kind->lane == LANE_REMARK)
        claim_subject(builder, entry);
    claim_names(builder, entry, kind);
}

/* How many objects or relations the entry's work is repeated for. */
static uint32_t multiplicity(const Builder *builder, const ArchiveEntry *entry, const Kind *kind)
{
    const ArchiveEntry *list = text_starts_with(entry->tag, "LARGE OBJECTS ")
                                   ? plan_subject(builder->plan->archive, entry)
                                   : entry;
    uint32_t count = plan_listed_objects(list);

    if (kind->lane == LANE_PART && !(kind->flags & KIND_WHOLE_TREE))
        vec_each (each, &builder->touches)
            count = MAX_OF(count, each->relation->reach);
    return MAX_OF(count, 1);
}

uint32_t plan_data_weight(const Archive *archive, uint64_t size)
{
    uint64_t ratio = archive->compression == COMPRESSION_NONE ? 1 : COMPRESSION_RATIO;

    return (uint32_t)MIN_OF(size / DATA_BYTES_PER_WEIGHT * ratio, INT32_MAX / 2);
}

/* Loading a table, and each later scan of it, weighs with its size.  From a pipe that is unknown.
 */
static uint32_t data_weight(Builder *builder, const ArchiveEntry *entry, const Kind *kind)
{
    const Relation *home = builder->home[position_of(builder, entry)];
    uint32_t *of_table =
        home ? &builder->data_weights[relations_index(&builder->plan->relations, home)] : NULL;

    if (builder->data == NULL)
        return 0;
    if (!entry->has_data)
        return of_table != NULL && (kind->flags & (KIND_MAKES_INDEX | KIND_CONSTRAINS))
                   ? *of_table / 2
                   : 0;

    uint32_t weight =
        plan_data_weight(builder->plan->archive, builder->data->sizes[position_of(builder, entry)]);
    if (of_table != NULL)
        *of_table = weight;
    return weight;
}

static Step make_step(Builder *builder, const ArchiveEntry *entry, const Kind *kind)
{
    uint32_t count = multiplicity(builder, entry, kind);
    bool recurses = count > 1 && !(kind->flags & KIND_MAKES_INDEX);

    /* Deferred triggers fire at the commit, and a replay would run the code a second time. */
    bool runs_code = effect_of(builder, entry) == EFFECT_ORDERED;

    if (builder->data != NULL && !entry->has_data && entry->defn[0] == '\0')
        return (Step){.entry = entry, .kind = kind}; /* it is not selected */
    if (entry->tablespace != NULL)
        builder->tablespace = entry->tablespace;
    if (entry->tableam != NULL && entry->relkind != 'p')
        builder->tableam = entry->tableam;
    return (Step){
        .entry = entry,
        .kind = kind,
        .tablespace = builder->tablespace,
        .tableam = builder->tableam,
        .weight = kind->weight * (recurses ? count : 1) +
                  (uint32_t)(strlen(entry->defn) / BYTES_PER_WEIGHT) +
                  data_weight(builder, entry, kind),
        .locks = kind->locks + count - 1,
        .runs_code = runs_code,
        .alone = kind->lane == LANE_ALONE || runs_code ||
                 (entry->has_data && (builder->data == NULL || text_is(entry->desc, "BLOBS"))),
        .held = entry->has_data && builder->data != NULL && builder->data->held,

        /* Before 17, a label cannot be used in the transaction that added it. */
        .commits = text_is(entry->desc, "TYPE") &&
                   has_statement(&builder->script, "CREATE TYPE %q AS ENUM"),
    };
}

static void raise_floor(Builder *builder)
{
    builder->floor = graph_close(builder->graph, &builder->everything);
}

/*
 * Importing statistics reads their values through the column's type, and pg_restore does that
 * before it adds a domain's late constraints, which the stored values may violate.
 */
static void pause_before_domain_constraint(Builder *builder, const ArchiveEntry *entry)
{
    if (builder->paused || builder->all_serial || builder->data != NULL ||
        entry->section != SECTION_POST_DATA || !has_statement(&builder->script, "ALTER DOMAIN"))
        return;
    builder->paused = true;
    raise_floor(builder);
    vec_push(&builder->everything.members, graph_add(builder->graph, (Step){.pause = true}));
    graph_after(builder->graph, builder->floor);
}

/* The barrier that the entry must follow besides the floor, or STEP_NONE. */
static uint32_t prerequisite(Builder *builder, const ArchiveEntry *entry, const Kind *kind)
{
    if (builder->data == NULL && kind_is_catalog_data(entry))
        return STEP_NONE;

    /* Values may name any earlier object, as those of a regclass column do. */
    if (kind->flags & KIND_FOLLOWS_ALL) {
        if (builder->values_wait == STEP_NONE)
            builder->values_wait = graph_close(builder->graph, &builder->everything);
        return builder->values_wait;
    }
    if (entry->section == SECTION_PRE_DATA || entry->section == SECTION_POST_DATA)
        builder->values_wait = STEP_NONE;

    if (opaque_has_naming_value(&builder->script))
        return graph_close(builder->graph, &builder->everything);

    /* An inlined function body may use any earlier function or type. */
    return kind->flags & KIND_EVALUATES ? graph_close(builder->graph, &builder->definitions)
                                        : STEP_NONE;
}

static void add_entry(Builder *builder, const ArchiveEntry *entry, const Kind *kind)
{
    size_t position = position_of(builder, entry);
    bool lexed = script_parse(&builder->script,
                              kind->lane == LANE_LARGE_OBJECT  ? ""
                              : entry->has_data && entry->copy ? entry->copy
                                                               : entry->defn,
                              builder->plan->archive->standard_strings);

    collect_touches(builder, entry, kind);
    if ((kind->lane == LANE_RELATION || kind->lane == LANE_PART) && builder->touches.count > 0)
        builder->home[position] = builder->touches.items[0].relation;
    pause_before_domain_constraint(builder, entry);

    bool serial = builder->all_serial || is_serial(builder, entry, kind) || !lexed ||
                  effect_of(builder, entry) == EFFECT_ORDERED;
    if (serial)
        raise_floor(builder);

    uint32_t barrier = serial ? STEP_NONE : prerequisite(builder, entry, kind);
    uint32_t loaded = effect_of(builder, entry) == EFFECT_READS
                          ? graph_close(builder->graph, &builder->loads)
                          : STEP_NONE;
    uint32_t step = graph_add(builder->graph, make_step(builder, entry, kind));
    graph_after(builder->graph, builder->floor);
    graph_after(builder->graph, barrier);
    graph_after(builder->graph, loaded);
    builder->graph->steps.items[step].serial = serial;
    if (serial)
        builder->floor = step;
    else
        claim_all(builder, entry, kind);

    builder->step_of[position] = step + 1;
    builder->plan->weight += builder->graph->steps.items[step].weight;
    vec_push(&builder->everything.members, step);
    if (kind->lane == LANE_DEFINITION)
        vec_push(&builder->definitions.members, step);
    if (entry->has_data || text_is(entry->desc, "SEQUENCE SET"))
        vec_push(&builder->loads.members, step);
}

static Plan *build(const Archive *archive, Major major, const PlanData *data, bool all_serial)
{
    Plan *plan = mem_alloc(1, sizeof(*plan));

    plan->archive = archive;
    plan->major = major;
    relations_build(&plan->relations, archive);

    size_t entries = archive->entries.count;
    size_t relations = plan->relations.all.count;
    Builder builder = {
        .plan = plan,
        .graph = &plan->graph,
        .data = data,
        .all_serial = all_serial,
        .data_weights = mem_alloc(relations, sizeof(uint32_t)),
        .step_of = mem_alloc(entries, sizeof(uint32_t)),
        .object_claims = mem_alloc(entries, sizeof(Claim)),
        .home = mem_alloc(entries, sizeof(void *)),
        .opaque = opaque_find(&plan->relations),
        .effects =
            data ? effects_find(&plan->relations, data->reordered ? NULL : data->existing) : NULL,
        .relation_claims = mem_alloc(relations, sizeof(Claim)),
        .family_claims = mem_alloc(relations, sizeof(Claim)),
        .evaluates_opaque = mem_alloc(relations, sizeof(bool)),
        .floor = STEP_NONE,
        .values_wait = STEP_NONE,
    };
    names_init(&builder.names, archive, &plan->graph);

    /* Default privileges and event triggers would act on whatever is created after them. */
    for (Pass pass = PASS_MAIN; pass <= PASS_LAST; pass++) {
        raise_floor(&builder);
        builder.values_wait = STEP_NONE;
        vec_each (entry, &archive->entries) {
            const Kind *kind = kind_pass(entry) == pass ? kind_of(entry) : NULL;

            if (kind != NULL && kind->lane != LANE_DATABASE)
                add_entry(&builder, entry, kind);
        }
    }
    names_free(&builder.names);
    script_free(&builder.script);
    free(builder.touches.items);
    free(builder.step_of);
    free(builder.data_weights);
    free(builder.object_claims);
    free(builder.home);
    free(builder.opaque);
    free(builder.effects);
    free(builder.loads.members.items);
    free(builder.relation_claims);
    free(builder.family_claims);
    free(builder.evaluates_opaque);
    free(builder.everything.members.items);
    free(builder.definitions.members.items);
    graph_finish(&plan->graph);
    return plan;
}

Plan *plan_build(const Archive *archive, Major major)
{
    return build(archive, major, NULL, false);
}

Plan *plan_build_serial(const Archive *archive, Major major)
{
    return build(archive, major, NULL, true);
}

Plan *plan_build_ordinary(const Archive *archive, Major major, const PlanData *data)
{
    return build(archive, major, data, data->reordered);
}

void plan_free(Plan *plan)
{
    if (plan == NULL)
        return;
    relations_free(&plan->relations);
    graph_free(&plan->graph);
    free(plan);
}

const char *plan_refusal(const Archive *archive)
{
    if (archive->encoding == NULL)
        return "the archive does not state its encoding";

    /* libpq does not know the names of server encodings that are newer than itself. */
    int encoding = pg_char_to_encoding(archive->encoding);
    return encoding >= 0 && !pg_valid_server_encoding_id(encoding)
               ? "the archive is in a client-only encoding"
               : NULL;
}
