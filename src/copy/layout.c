#include "copy/layout.h"

#include <errno.h>
#include <inttypes.h>
#include <unistd.h>

#include "base/file.h"
#include "cluster/datadir.h"

static Span key_of(const FileNumber *file)
{
    return (Span){(const char *)file, sizeof(*file)};
}

void layout_add_database(Layout *layout, uint32_t database, uint32_t tablespace)
{
    *map_slot(&layout->databases, map_key(&database)) = tablespace;
}

bool layout_has_database(const Layout *layout, uint32_t database, uint32_t tablespace)
{
    uint32_t found = map_get(&layout->databases, map_key(&database));

    return found != MAP_NONE && (tablespace == 0 || found == tablespace);
}

bool layout_add_relation(Layout *layout, FileNumber file, Contents contents, Error *error)
{
    *map_slot(&layout->relations, key_of(&file)) = contents;
    return layout_make_place(layout, file, error);
}

Contents layout_contents(const Layout *layout, FileNumber file)
{
    uint32_t contents = map_get(&layout->relations, key_of(&file));

    return contents == MAP_NONE ? CONTENTS_NONE : (Contents)contents;
}

static const char *version_directory(Layout *layout)
{
    return arena_format(&layout->arena, "PG_%s_%s", major_name(layout->major).text,
                        layout->catalog_version);
}

bool layout_make_tablespace(Layout *layout, uint32_t tablespace, Error *error)
{
    Arena *arena = &layout->arena;
    const char *location =
        arena_format(arena, "%s/tablespace%" PRIu32, layout->directory, tablespace);
    const char *link = arena_format(arena, "%s/pg_tblspc/%" PRIu32, layout->datadir, tablespace);

    if (tablespace == DEFAULT_TABLESPACE || tablespace == GLOBAL_TABLESPACE)
        return true;
    return file_make_directories(arena_format(arena, "%s/%s", location, version_directory(layout)),
                                 0700, error) &&
           (symlink(location, link) == 0 || errno == EEXIST ||
            error_file(error, "create symbolic link", link));
}

void layout_place(const Layout *layout, FileNumber file, Buf *out)
{
    if (file.tablespace == GLOBAL_TABLESPACE)
        buf_add_text(out, "global");
    else if (file.tablespace == DEFAULT_TABLESPACE)
        buf_format(out, "base/%" PRIu32, file.database);
    else
        buf_format(out, "pg_tblspc/%" PRIu32 "/PG_%s_%s/%" PRIu32, file.tablespace,
                   major_name(layout->major).text, layout->catalog_version, file.database);
}

bool layout_make_place(Layout *layout, FileNumber file, Error *error)
{
    FileNumber place = {file.tablespace, file.database, 0};
    uint32_t *made = map_slot(&layout->places, key_of(&place));
    Buf path = {0};

    if (*made != MAP_NONE)
        return true;
    *made = true;
    buf_format(&path, "%s/", layout->datadir);
    layout_place(layout, file, &path);

    bool ok = layout_make_tablespace(layout, file.tablespace, error) &&
              file_make_directories(path.data, 0700, error);
    buf_free(&path);
    return ok;
}

void layout_free(Layout *layout)
{
    map_free(&layout->databases);
    map_free(&layout->relations);
    map_free(&layout->places);
    arena_free(&layout->arena);
}
