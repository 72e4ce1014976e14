#include "shortcut/shortcut.h"

#include <stdlib.h>

#include "plan/render.h"
#include "plan/session.h"

static const Shortcut *const shortcuts[] = {
    &shortcut_large_objects, &shortcut_setters,      &shortcut_frozen, &shortcut_owner,
    &shortcut_sequence,      &shortcut_columns,      &shortcut_checks, &shortcut_attach,
    &shortcut_validation,    &shortcut_derived_keys, &shortcut_hub,
};

struct Renderer {
    Plan *plan;
    RenderOptions options;
    size_t active; /* how many of the shortcuts are on: all or none */
    void *states[lengthof(shortcuts)];
    Rewrite rewrite;
};

Renderer *renderer_create(Plan *plan, RenderOptions options)
{
    Renderer *renderer = mem_alloc(1, sizeof(*renderer));

    renderer->plan = plan;
    renderer->options = options;
    renderer->active = options.shortcuts ? lengthof(shortcuts) : 0;
    renderer->rewrite = (Rewrite){.plan = plan, .options = &renderer->options};
    for (size_t i = 0; i < renderer->active; i++) {
        renderer->states[i] = mem_alloc(1, shortcuts[i]->state_size);
        if (shortcuts[i]->prepare != NULL)
            shortcuts[i]->prepare(renderer->states[i], plan);
    }
    return renderer;
}

void renderer_free(Renderer *renderer)
{
    if (renderer == NULL)
        return;
    for (size_t i = 0; i < renderer->active; i++) {
        if (shortcuts[i]->release != NULL)
            shortcuts[i]->release(renderer->states[i]);
        free(renderer->states[i]);
    }
    script_free(&renderer->rewrite.script);
    buf_free(&renderer->rewrite.mark);
    buf_free(&renderer->rewrite.after);
    free(renderer);
}

void renderer_session(const Renderer *renderer, Buf *out)
{
    session_for_restore(renderer->plan->archive, renderer->plan->major, out);
    if (renderer->options.shortcuts)
        session_for_lookups(out);
}

static void render_step(Renderer *renderer, const Step *step, Buf *out)
{
    const Archive *archive = renderer->plan->archive;
    Rewrite *rewrite = &renderer->rewrite;

    rewrite->step = step;
    rewrite->entry = step->entry;
    rewrite->changed = rewrite->skip_owner = false;
    rewrite->before = out;
    buf_truncate(&rewrite->after, 0);
    if (renderer->active > 0)
        script_parse(&rewrite->script, step->entry->defn, archive->standard_strings);
    for (size_t i = 0; i < renderer->active; i++)
        shortcuts[i]->rewrite(renderer->states[i], rewrite);

    if (rewrite->mark.length > 0)
        buf_format(out, "%s;\n", rewrite->mark.data);
    if (rewrite->changed) {
        vec_each (statement, &rewrite->script.statements) {
            buf_add_span(out, statement->text);
            buf_add_text(out, statement->text.length > 0 ? ";\n" : "");
        }
    } else {
        render_definition(archive, step->entry, out);
    }
    if (!rewrite->skip_owner)
        render_owner(step->entry, out);
    render_access_method(step->entry, out);
    buf_add_span(out, buf_span(&rewrite->after));
    arena_free(&rewrite->scratch);
}

static void flush(Renderer *renderer, Buf *out)
{
    for (size_t i = 0; i < renderer->active; i++)
        if (shortcuts[i]->flush != NULL)
            shortcuts[i]->flush(renderer->states[i], out);
}

void renderer_render(Renderer *renderer, const uint32_t *steps, size_t count, Buf *out)
{
    const Step *previous = NULL;

    for (size_t i = 0; i < count; i++) {
        const Step *step = &renderer->plan->graph.steps.items[steps[i]];

        if (step->entry == NULL)
            continue;

        /* Nothing is put off past a step that may observe anything, as an event trigger does. */
        if (step->serial)
            flush(renderer, out);
        render_settings(step, previous, out);
        previous = step;

        /* pg_restore skips an empty definition, and with it the change of owner. */
        if (step->entry->defn[0] == '\0')
            continue;
        buf_truncate(&renderer->rewrite.mark, 0);
        if (renderer->options.marks && render_is_marked(step))
            render_mark(steps[i], &renderer->rewrite.mark);
        render_step(renderer, step, out);
    }
    if (renderer->options.marks) {
        render_mark(STEP_NONE, out);
        buf_add_text(out, ";\n");
    }
    flush(renderer, out);
}

/*
 * pg_dump lists a table's parents in the physical order of pg_inherits.  With several writers a
 * later row can land on an earlier page, so the rows of such a table are written once more.
 */
void renderer_epilogue(const Renderer *renderer, Buf *out)
{
    if (renderer->plan->relations.multiple_inheritance)
        buf_add_text(out, "WITH moved AS (DELETE FROM pg_catalog.pg_inherits WHERE inhrelid = ANY"
                          " (ARRAY(SELECT a.inhrelid FROM pg_catalog.pg_inherits a"
                          " JOIN pg_catalog.pg_inherits b ON b.inhrelid = a.inhrelid"
                          " AND b.inhseqno = a.inhseqno - 1"
                          " WHERE a.inhseqno > 1 AND a.ctid < b.ctid)) RETURNING *)"
                          " INSERT INTO pg_catalog.pg_inherits"
                          " SELECT * FROM moved ORDER BY inhrelid, inhseqno;\n");
}
