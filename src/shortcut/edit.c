#include "shortcut/edit.h"

#include <string.h>

void edit_replace(Edit *edit, const Relation *table, Span part, const char *text)
{
    const char *rest = table->entry->defn + edit->consumed;

    buf_add(&edit->text, rest, (size_t)(part.start - rest));
    buf_add_text(&edit->text, text);
    edit->consumed = (size_t)(part.start - table->entry->defn) + part.length;
}

void edit_end(Edit *edit, const Relation *table, const char *text)
{
    buf_add_text(&edit->text, table->entry->defn + edit->consumed);
    buf_add_text(&edit->text, text);
    archive_redefine(edit->archive, archive_position(edit->archive, table->entry),
                     buf_span(&edit->text));
    buf_truncate(&edit->text, 0);
    edit->consumed = 0;
}

ArchiveEntry *edit_add_entry(Edit *edit, const char *desc, const char *sql, const uint32_t *tables,
                             size_t count)
{
    Archive *archive = edit->archive;
    size_t bytes = count * sizeof(*tables);
    ArchiveEntry entry = {
        .desc = desc,
        .tag = archive->database,
        .defn = arena_strdup(&archive->strings, sql),
        .dependencies = count ? memcpy(arena_alloc(&archive->strings, bytes), tables, bytes) : NULL,
        .dependency_count = (uint32_t)count,
        .id = ARCHIVE_FIRST_OWN_ID + (uint32_t)(archive->entries.count + edit->added.count),
        .section = SECTION_PRE_DATA,
    };

    vec_push(&edit->added, entry);
    return &edit->added.items[edit->added.count - 1];
}
