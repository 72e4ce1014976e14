/*
 * Random archives under random completion orders.  The generator notes what the server would
 * lock for each entry, and conflicts are judged by those notes and not by the planner's graph.
 */
#include "support.h"

#define SEEDS 300
#define MAX_TABLES 24
#define MAX_ENTRIES 256
#define MAX_WIDTH 8

/* Sets have one bit for each table, and these for the names that the server generates. */
#define BIT(n) ((uint64_t)1 << (n))
#define ARRAY_NAMES BIT(MAX_TABLES)
#define NOT_NULL_NAMES BIT(MAX_TABLES + 1)
#define CONSTRAINT_NAMES BIT(MAX_TABLES + 2)
#define EVERYTHING UINT64_MAX

typedef struct Fact {
    uint64_t reads;
    uint64_t writes;
    int pass;
    bool alone;
    bool is_enum;
} Fact;

typedef struct Table {
    const char *name;
    uint32_t id;
    uint64_t below; /* itself and its descendants so far */
    bool inherits;  /* takes part in plain inheritance */
    bool has_partitions;
    struct Table *parent;
} Table;

typedef struct World {
    uint64_t random;
    unsigned seed;
    Archive *archive;
    Fact facts[MAX_ENTRIES]; /* by dump id */
    Table tables[MAX_TABLES];
    uint32_t table_count;
} World;

#define REQUIRE(world, condition)                                                                  \
    do {                                                                                           \
        if (!(condition))                                                                          \
            fail_msg("seed %u: %s", (world)->seed, #condition);                                    \
    } while (0)

static uint32_t pick(World *world, uint32_t bound)
{
    world->random = world->random * 6364136223846793005U + 1442695040888963407U;
    return (uint32_t)(world->random >> 33) % bound;
}

static Table *any_table(World *world)
{
    return &world->tables[pick(world, world->table_count)];
}

static uint64_t bit_of(const World *world, const Table *table)
{
    return BIT(table - world->tables);
}

static void note(World *world, uint32_t id, const Table *needed, Fact fact)
{
    assert_true(id < MAX_ENTRIES);
    fact.reads |= BIT(63); /* so that it conflicts with EVERYTHING */
    world->facts[id] = fact;
    if (needed != NULL)
        toc_depend(world->archive, id, needed->id);
}

static void link_tables(World *world, const Table *parent, const Table *child)
{
    for (uint32_t i = 0; i < world->table_count; i++)
        if (world->tables[i].below & bit_of(world, parent))
            world->tables[i].below |= child->below;
}

static void add_table(World *world)
{
    static const char *const clashing[] = {"foo", "_foo", "__foo", "a", "a_b"};
    static const char *const columns[] = {"id", "id", "id", "b_c", "c"};
    Archive *archive = world->archive;
    Table *parent = world->table_count > 0 && pick(world, 4) == 0 ? any_table(world) : NULL;
    uint32_t n = world->table_count++;
    Table *table = &world->tables[n];
    bool clashes = n % 3 == 0 && n / 3 < lengthof(clashing);
    Fact fact = {.writes = BIT(n), .reads = CONSTRAINT_NAMES};
    const char *inherit = "";

    table->name = clashes ? clashing[n / 3] : arena_format(&archive->strings, "t%u", n);
    table->below = BIT(n);
    if (clashes)
        fact.writes |= n / 3 < 3 ? ARRAY_NAMES : NOT_NULL_NAMES;
    if (parent != NULL) {
        inherit = arena_format(&archive->strings, "ALTER TABLE ONLY s.%s INHERIT s.%s;",
                               table->name, parent->name);
        table->inherits = parent->inherits = true;
        fact.writes |= bit_of(world, parent);
        link_tables(world, parent, table);
    }
    table->id =
        toc_add(archive, "TABLE", "s", table->name, "CREATE TABLE s.%s (%s int NOT NULL);%s",
                table->name, clashes ? columns[n / 3] : "id", inherit);
    note(world, table->id, parent, fact);
}

static void add_attachment(World *world)
{
    Table *parent = any_table(world), *child = any_table(world);

    if (parent->inherits || child->inherits || child->parent != NULL ||
        (child->below & bit_of(world, parent)))
        return;
    child->parent = parent;
    parent->has_partitions = true;
    link_tables(world, parent, child);

    /* Any sibling may be the default partition, and the ancestors' bounds are read. */
    Fact fact = {.writes = parent->below};
    for (const Table *above = parent->parent; above != NULL; above = above->parent)
        fact.reads |= bit_of(world, above);
    note(world,
         toc_add(world->archive, "TABLE ATTACH", "s", child->name,
                 "ALTER TABLE ONLY s.%s ATTACH PARTITION s.%s DEFAULT;", parent->name, child->name),
         child, fact);
}

static uint64_t with_partitions(const World *world, const Table *table)
{
    return table->has_partitions ? table->below : bit_of(world, table);
}

static void add_other(World *world)
{
    Archive *archive = world->archive;
    const Table *a = any_table(world), *b = any_table(world);
    const char *name = arena_format(&archive->strings, "x%zu", archive->entries.count);
    Fact fact = {.writes = bit_of(world, a)};
    uint32_t id;

    switch (pick(world, 13)) {
    case 0:
    case 1:
        id = toc_add(archive, "FK CONSTRAINT", "s", name,
                     "ALTER TABLE s.%s ADD CONSTRAINT k FOREIGN KEY (id) REFERENCES s.%s(id);",
                     a->name, b->name);
        fact.reads = CONSTRAINT_NAMES;
        fact.writes = with_partitions(world, a) | with_partitions(world, b) |
                      (a->has_partitions || b->has_partitions ? CONSTRAINT_NAMES : 0);
        break;
    case 2:
        id = toc_add(archive, "CHECK CONSTRAINT", "s", name,
                     "ALTER TABLE s.%s ADD CONSTRAINT c CHECK (true);", a->name);
        fact = (Fact){.reads = CONSTRAINT_NAMES, .writes = a->below};
        break;
    case 3:
        id = toc_add(archive, "TRIGGER", "s", name, "CREATE TRIGGER g AFTER INSERT ON s.%s;",
                     a->name);
        fact.writes = with_partitions(world, a);
        break;
    case 4:
        id = toc_add(archive, "VIEW", "s", name, "CREATE VIEW s.%s AS SELECT FROM s.%s, s.%s;",
                     name, a->name, b->name);
        fact = (Fact){.reads = bit_of(world, a) | bit_of(world, b)};
        break;
    case 5:
        id =
            toc_add(archive, "POLICY", "s", name,
                    "CREATE POLICY p ON s.%s USING (EXISTS (SELECT FROM s.%s));", a->name, b->name);
        fact.reads = bit_of(world, b);
        break;
    case 6:
        id = toc_add(archive, "COMMENT", "s", name, "COMMENT ON TABLE s.%s IS '';", a->name);
        break;
    case 7:
        id = toc_add(archive, "ACL", "s", name, "GRANT ALL ON TABLE s.%s TO r;", a->name);
        fact.pass = 1;
        break;
    case 8:
        id = toc_add(archive, "TYPE", "s", name, "CREATE TYPE s.%s AS ENUM ();", name);
        note(world, id, NULL, (Fact){.is_enum = true});
        id = toc_add(archive, "DEFAULT", "s", name,
                     "ALTER TABLE ONLY s.%s ALTER e SET DEFAULT 'x';", a->name);
        toc_depend(archive, id, id - 1);
        break;
    case 9: {
        static const char *const kinds[] = {"NOVELTY", "DEFAULT ACL", "EVENT TRIGGER", "OPERATOR",
                                            "CHECK CONSTRAINT"};
        uint32_t n = pick(world, lengthof(kinds));

        id = toc_add(archive, kinds[n], "s", name, "%s", n == 4 ? "ALTER DOMAIN s.d;" : "CREATE;");
        toc_entry(archive, id)->section = SECTION_POST_DATA;
        note(world, id, NULL,
             (Fact){.writes = EVERYTHING, .pass = n < 3 ? (int)n : 0, .alone = !n});
        return;
    }
    default:
        id = toc_add(archive, "INDEX", "s", name, "CREATE INDEX i ON ONLY s.%s (id);", a->name);
    }
    note(world, id, a, fact);
}

static void generate(World *world)
{
    world->archive = toc_new();
    for (uint32_t n = 1 + pick(world, MAX_TABLES); n > 0; n--) {
        add_table(world);
        if (pick(world, 5) == 0)
            add_other(world);
    }
    for (uint32_t n = pick(world, 30); n > 0; n--)
        add_attachment(world);
    for (uint32_t n = pick(world, 70); n > 0; n--)
        add_other(world);
}

static bool conflict(const Fact *a, const Fact *b)
{
    return (a->writes & (b->reads | b->writes)) != 0 || (b->writes & a->reads) != 0;
}

static bool must_precede(World *world, uint32_t first, uint32_t second)
{
    const Fact *a = &world->facts[first], *b = &world->facts[second];
    const ArchiveEntry *entry = toc_entry(world->archive, second);

    if (a->pass != b->pass)
        return a->pass < b->pass;
    for (uint32_t i = 0; i < entry->dependency_count; i++)
        if (entry->dependencies[i] == first)
            return true;
    return first < second && conflict(a, b);
}

typedef struct Run {
    World *world;
    const Plan *plan;
    BatchLimits limits;
    uint32_t batches;
    uint32_t batch_of[MAX_ENTRIES]; /* by dump id; 0 until the entry has started */
    bool committed[MAX_ENTRIES];
    uint32_t *step_batch; /* by step */
    bool *step_committed;
} Run;

static void start_entry(Run *run, const Batch *batch, uint32_t id)
{
    World *world = run->world;

    REQUIRE(world, run->batch_of[id] == 0);
    REQUIRE(world, !world->facts[id].alone || batch->steps.count == 1);
    for (uint32_t other = 1; other <= world->archive->entries.count; other++) {
        bool same_batch = run->batch_of[other] == run->batches;
        bool running = run->batch_of[other] != 0 && !run->committed[other];

        if (running && !same_batch)
            REQUIRE(world, !conflict(&world->facts[id], &world->facts[other]));
        if (must_precede(world, other, id))
            REQUIRE(world, run->committed[other] || same_batch);
        if (world->facts[other].is_enum && other + 1 == id)
            REQUIRE(world, run->committed[other]);
    }
    run->batch_of[id] = run->batches;
}

/* An edge is broken if a step starts after one of its successors, or beside a predecessor. */
static void check_edges(Run *run)
{
    const Graph *graph = &run->plan->graph;

    for (uint32_t step = 0; step < graph->steps.count; step++) {
        size_t count;
        const uint32_t *successors = graph_successors(graph, step, &count);

        if (graph->steps.items[step].entry == NULL || run->step_committed[step])
            continue;
        for (size_t i = 0; i < count; i++) {
            uint32_t batch = run->step_batch[successors[i]];

            REQUIRE(run->world, batch == 0 || batch == run->step_batch[step]);
        }
    }
}

static void start_batch(Run *run, const Batch *batch)
{
    uint64_t weight = 0, locks = 0;

    run->batches++;
    vec_each (index, &batch->steps) {
        const Step *step = &run->plan->graph.steps.items[*index];

        weight += step->weight;
        locks += step->locks;
        run->step_batch[*index] = run->batches;
        if (step->entry != NULL)
            start_entry(run, batch, step->entry->id);
    }
    REQUIRE(run->world, batch->steps.count == 1 ||
                            (weight <= run->limits.weight && locks <= run->limits.locks));
    check_edges(run);
}

static void commit_batch(Run *run, const Batch *batch)
{
    vec_each (index, &batch->steps) {
        const ArchiveEntry *entry = run->plan->graph.steps.items[*index].entry;

        run->step_committed[*index] = true;
        if (entry != NULL)
            run->committed[entry->id] = true;
    }
}

/* Returns the most batches that ran at once. */
static uint32_t simulate(World *world, const Plan *plan, uint32_t width)
{
    Run run = {.world = world, .plan = plan};
    Batch running[MAX_WIDTH];
    uint32_t count = 0, widest = 0;
    Schedule schedule;

    run.limits.weight = 1U << pick(world, 14);
    run.limits.locks = 1U << pick(world, 11);
    run.step_batch = mem_alloc(plan->graph.steps.count, sizeof(uint32_t));
    run.step_committed = mem_alloc(plan->graph.steps.count, sizeof(bool));
    schedule_init(&schedule, plan, run.limits);
    while (schedule.steps_left > 0) {
        if (count < width && schedule_has_ready(&schedule) && (count == 0 || pick(world, 8) > 0)) {
            running[count] = (Batch){0};
            schedule_take(&schedule, &running[count]);
            start_batch(&run, &running[count++]);
            widest = MAX_OF(widest, count);
        } else if (count > 0) {
            Batch *batch = &running[pick(world, count)];

            commit_batch(&run, batch);
            schedule_complete(&schedule, batch);
            free(batch->steps.items);
            *batch = running[--count];
        } else {
            REQUIRE(world, schedule.paused_at != STEP_NONE);
            schedule_resume(&schedule);
        }
        if (schedule.paused_at != STEP_NONE)
            REQUIRE(world, count == 0 && !schedule_has_ready(&schedule));
    }
    REQUIRE(world, count == 0 && schedule.weight_left == 0);
    vec_each (entry, &world->archive->entries)
        REQUIRE(world, run.committed[entry->id]);
    schedule_free(&schedule);
    free(run.step_batch);
    free(run.step_committed);
    return widest;
}

static void any_completion_order_is_safe(void **state)
{
    static const uint32_t widths[] = {1, 2, 3, MAX_WIDTH, MAX_WIDTH};
    uint32_t widest = 0;

    for (unsigned seed = 0; seed < SEEDS; seed++) {
        World world = {.seed = seed, .random = seed};

        generate(&world);

        Plan *plan = toc_plan(world.archive, 18);
        for (size_t i = 0; i < lengthof(widths); i++) {
            uint32_t reached = simulate(&world, plan, widths[i]);

            widest = MAX_OF(widest, reached);
        }
        plan_free(plan);
        archive_free(world.archive);
    }

    /* A serial plan would pass all the rest. */
    assert_int_equal(widest, MAX_WIDTH);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_completion_order_is_safe),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
