#include "shortcut/early_edits.h"

#include <stdlib.h>

#include "shortcut/partition_constraints.h"
#include "shortcut/siblings.h"

/* Returns 0 if a table or an attachment comes after something that is not pre-data. */
static size_t find_place(const Archive *archive)
{
    size_t place = 0;

    while (place < archive->entries.count &&
           archive->entries.items[place].section <= SECTION_PRE_DATA)
        place++;
    for (size_t i = place; i < archive->entries.count; i++)
        if (text_is(archive->entries.items[i].desc, "TABLE") ||
            text_is(archive->entries.items[i].desc, "TABLE ATTACH"))
            return 0;
    return place;
}

/*
 * Whatever was put off in a batch is done before a serial step, so the added entries find the
 * tables complete, and no later entry meets a table that is not.
 */
void early_edits_apply(Archive *archive, Major major)
{
    Edit edit = {.archive = archive, .major = major, .place = find_place(archive)};

    if (edit.place == 0)
        return;
    relations_build(&edit.relations, archive);
    edit_add_entry(&edit, "BARRIER", "", NULL, 0);
    siblings_edit(&edit);
    partition_constraints_edit(&edit);
    edit_add_entry(&edit, "BARRIER", "", NULL, 0);
    relations_free(&edit.relations);
    if (edit.added.count > 2)
        archive_insert(archive, edit.place, edit.added.items, edit.added.count);
    free(edit.added.items);
    buf_free(&edit.text);
}
