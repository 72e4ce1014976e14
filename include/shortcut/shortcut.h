/*
 * Turns batches into SQL, with slow command patterns replaced by set-based ones.
 *
 * A shortcut acts only on an exact match of lexed SQL.  Whatever no shortcut matches runs as
 * pg_dump wrote it.  docs/internals/shortcuts.md says why each one gives the same result.
 */
#ifndef SHORTCUT_SHORTCUT_H
#define SHORTCUT_SHORTCUT_H

#include "shortcut/rewrite.h"

typedef struct Renderer Renderer;

/* The plan must outlive the renderer. */
Renderer *renderer_create(Plan *plan, RenderOptions options) NEVER_NULL;
void renderer_free(Renderer *renderer);

/* Appends the settings that each connection needs first. */
void renderer_session(const Renderer *renderer, Buf *out);

/* Appends the SQL of these steps, which must all run in one transaction. */
void renderer_render(Renderer *renderer, const uint32_t *steps, size_t count, Buf *out);

/* Appends what must run once, alone, after the last step; perhaps nothing. */
void renderer_epilogue(const Renderer *renderer, Buf *out);

#endif
