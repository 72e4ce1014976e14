#include "plan/graph.h"

#include <stdlib.h>

static uint32_t newest(const Graph *graph)
{
    return (uint32_t)graph->steps.count - 1;
}

uint32_t graph_add(Graph *graph, Step step)
{
    vec_push(&graph->steps, step);
    vec_push(&graph->last_target, STEP_NONE);
    return newest(graph);
}

void graph_after(Graph *graph, uint32_t earlier)
{
    uint32_t step = newest(graph);

    if (earlier >= step || graph->last_target.items[earlier] == step)
        return;
    graph->last_target.items[earlier] = step;
    graph->steps.items[step].predecessors++;
    vec_push(&graph->edges, ((Edge){earlier, step}));
}

void graph_share(Graph *graph, Claim *claim)
{
    uint32_t step = newest(graph);

    if (claim->writer == step + 1 ||
        (claim->readers != 0 && graph->readers.items[claim->readers - 1].from == step))
        return;
    graph_after(graph, claim->writer - 1);
    vec_push(&graph->readers, ((Edge){step, claim->readers}));
    claim->readers = (uint32_t)graph->readers.count;
}

void graph_own(Graph *graph, Claim *claim)
{
    graph_after(graph, claim->writer - 1);
    for (uint32_t i = claim->readers; i != 0; i = graph->readers.items[i - 1].to)
        graph_after(graph, graph->readers.items[i - 1].from);
    *claim = (Claim){.writer = newest(graph) + 1};
}

uint32_t graph_close(Graph *graph, Gate *gate)
{
    if (gate->members.count > 0) {
        uint32_t barrier = graph_add(graph, (Step){0});

        graph_after(graph, gate->barrier - 1);
        vec_each (member, &gate->members)
            graph_after(graph, *member);
        gate->members.count = 0;
        gate->barrier = barrier + 1;
    }
    return gate->barrier - 1;
}

void graph_finish(Graph *graph)
{
    Step *steps = graph->steps.items;
    uint32_t end = 0;

    /* A counting sort, filled from the back so that each list keeps the edges' order. */
    vec_each (edge, &graph->edges)
        steps[edge->from].first_successor++;
    vec_each (step, &graph->steps) {
        end += step->first_successor;
        step->first_successor = end;
    }
    graph->successors.items = mem_alloc(end, sizeof(uint32_t));
    graph->successors.count = end;
    for (size_t i = graph->edges.count; i-- > 0;) {
        Edge edge = graph->edges.items[i];

        graph->successors.items[--steps[edge.from].first_successor] = edge.to;
    }
    free(graph->edges.items);
    free(graph->readers.items);
    free(graph->last_target.items);
    *graph = (Graph){.steps = graph->steps, .successors = graph->successors};
}

const uint32_t *graph_successors(const Graph *graph, uint32_t step, size_t *count)
{
    size_t first = graph->steps.items[step].first_successor;
    size_t end = step < newest(graph) ? graph->steps.items[step + 1].first_successor
                                      : graph->successors.count;

    *count = end - first;
    return graph->successors.items + first;
}

void graph_free(Graph *graph)
{
    free(graph->steps.items);
    free(graph->successors.items);
    free(graph->edges.items);
    free(graph->readers.items);
    free(graph->last_target.items);
    *graph = (Graph){0};
}
