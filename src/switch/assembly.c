#include "switch/assembly.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/path.h"
#include "base/tree.h"
#include "cluster/datadir.h"
#include "cluster/sync.h"
#include "stage/install.h"
#include "switch/multixact.h"

#define CATALOGS "catalogs"

/* For the directories, and for what production writes meanwhile. */
#define SPARE_BYTES ((uint64_t)100 * 1000 * 1000)

static const char *const status_directories[] = {"pg_xact", "pg_multixact/offsets",
                                                 "pg_multixact/members"};

/* Which files of a place are the old cluster's, by their numbers. */
typedef struct Selection {
    Map passages;
    size_t main_forks; /* that have been seen */
} Selection;

static const char *root_of(const Assembly *assembly)
{
    return assembly->tablespaces.items[0].root;
}

static uint32_t oid_of(const Assembly *assembly, const AssemblyPlace *place)
{
    return place->database < assembly->staged->databases.count
               ? assembly->staged->databases.items[place->database].head.oid
               : STAGE_TEMPLATE0;
}

static char *catalogs_of(Assembly *assembly, const AssemblyPlace *place)
{
    return arena_format(&assembly->arena, "%s/%" PRIu32,
                        assembly->tablespaces.items[place->tablespace].catalogs,
                        oid_of(assembly, place));
}

/* The umask must not take the group's access away from a cluster that allows it. */
static bool make_directory(const Assembly *assembly, const char *path, Error *error)
{
    return (mkdir(path, 0700) == 0 && chmod(path, assembly->mode) == 0) ||
           error_file(error, "create directory", path);
}

static void select_relations(Selection *selection, const Assembly *assembly,
                             const AssemblyPlace *place, const Census *census)
{
    *selection = (Selection){0};
    if (place->database >= census->databases.count)
        return;

    const CensusDatabase *database = &census->databases.items[place->database];
    vec_each (relation, &database->relations) {
        if (relation->passage == PASSAGE_NONE ||
            relation->tablespace != assembly->tablespaces.items[place->tablespace].oid)
            continue;

        /* One that depended on a temporary object has been dropped with that. */
        const CensusRow *row = census_find_row(&database->rows, relation->oid);
        if (row != NULL)
            *map_slot(&selection->passages, map_key(&row->file)) = relation->passage;
    }
}

/* The rest of the name is empty, a segment's number, a fork's name, or both. */
static uint32_t passage_of(const Selection *selection, const char *name, const char **rest)
{
    uint32_t file = (uint32_t)strtoul(name, (char **)rest, 10);

    return map_get(&selection->passages, map_key(&file));
}

/* As with pg_upgrade, an unlogged relation keeps the init fork that the restore has made. */
static bool is_old_clusters(void *context, const char *name)
{
    Selection *selection = context;
    const char *rest;

    if (passage_of(selection, name, &rest) == MAP_NONE)
        return false;
    selection->main_forks += *rest == '\0';
    if (text_starts_with(rest, "_fsm") || text_starts_with(rest, "_vm"))
        rest += strcspn(rest, ".");
    return *rest == '\0' || (*rest == '.' && rest[strspn(rest + 1, "0123456789") + 1] == '\0');
}

static bool is_stages(void *context, const char *name)
{
    return !is_old_clusters(context, name);
}

static bool is_lasting(void *context, const char *name)
{
    return !text_starts_with(name, "pg_internal.init");
}

static bool is_on_one_file_system(const char *a, const char *b)
{
    struct stat first;
    struct stat second;

    return stat(a, &first) == 0 && stat(b, &second) == 0 && first.st_dev == second.st_dev;
}

/* A link has the stage's permissions, and a cluster may allow its group to read. */
static bool take_from_stage(Assembly *assembly, const char *source, const char *directory,
                            MirrorUpdate update, Error *error)
{
    Mirror mirror = {.directory = directory, .mode = assembly->mode & 0640};
    bool ok = make_directory(assembly, directory, error);

    mirror.transfer = is_on_one_file_system(source, directory) ? TRANSFER_LINK : TRANSFER_COPY;
    ok = ok && mirror_update(&mirror, source, update, error) &&
         install_match_permissions(assembly->new->datadir, directory, error);
    mirror_free(&mirror);
    return ok;
}

static bool link_catalogs(Assembly *assembly, AssemblyPlace *place, bool synced, Error *error)
{
    return mirror_update(&place->catalogs, catalogs_of(assembly, place),
                         (MirrorUpdate){.wants = is_lasting, .ahead = !synced, .synced = synced},
                         error);
}

static bool add_place(Assembly *assembly, size_t tablespace, size_t database, Error *error)
{
    const AssemblyTablespace *space = &assembly->tablespaces.items[tablespace];
    AssemblyPlace place = {.tablespace = tablespace, .database = database};
    uint32_t oid = oid_of(assembly, &place);
    const char *source = arena_format(&assembly->arena, "%s/%" PRIu32 "/%" PRIu32,
                                      assembly->stage->directory, oid, space->oid);
    const char *whole =
        arena_format(&assembly->arena, "%s/" ASSEMBLY_WHOLE "/%" PRIu32, space->root, oid);
    Selection selection;

    if (!file_exists(source))
        return true;
    place.catalogs = (Mirror){.directory = whole, .transfer = TRANSFER_LINK};
    place.relations =
        (Mirror){.directory = whole, .transfer = assembly->transfer, .mode = assembly->mode & 0640};
    select_relations(&selection, assembly, &place, assembly->staged);

    bool ok = take_from_stage(assembly, source, catalogs_of(assembly, &place),
                              (MirrorUpdate){.wants = is_stages, .context = &selection}, error) &&
              make_directory(assembly, whole, error) &&
              link_catalogs(assembly, &place, false, error);
    vec_push(&assembly->places, place);
    map_free(&selection.passages);
    return ok;
}

static char *read_location(Arena *arena, const char *old_datadir, uint32_t tablespace)
{
    char location[PATH_MAX] = "";

    return readlink(arena_format(arena, "%s/pg_tblspc/%" PRIu32, old_datadir, tablespace), location,
                    sizeof(location) - 1) > 0
               ? arena_strdup(arena, location)
               : NULL;
}

static bool is_plain_directory(const char *datadir, const char *name, Arena *arena, Error *error)
{
    const char *path = path_join(arena, datadir, name);
    struct stat status;

    return (lstat(path, &status) == 0 && S_ISDIR(status.st_mode) &&
            is_on_one_file_system(datadir, path)) ||
           error_set(error, "\"%s\" is a symbolic link or a mount point", path);
}

/* Clusters of different majors may share a location. */
static char *root_in(Arena *arena, const char *location, const char *old_datadir)
{
    return arena_format(arena, "%s/" ASSEMBLY_DIRECTORY ".%s", location,
                        major_name(datadir_major(old_datadir)).text);
}

static bool add_tablespace(Assembly *assembly, uint32_t oid, const char *version, Error *error)
{
    Arena *arena = &assembly->arena;
    const char *new = assembly->new->datadir;
    AssemblyTablespace space = {.oid = oid,
                                .root = path_join(arena, new, ASSEMBLY_DIRECTORY),
                                .target = path_join(arena, new, "base")};

    if (oid != DEFAULT_TABLESPACE) {
        space.location = read_location(arena, assembly->old->datadir, oid);
        if (!text_starts_with(space.location, "/"))
            return error_set(error, "the tablespace with OID %" PRIu32 " has no absolute location",
                             oid);
        space.root = root_in(arena, space.location, assembly->old->datadir);
        space.target = path_join(arena, space.location, version);
        if (file_exists(space.target))
            return error_set(error, "directory \"%s\" exists already", space.target);
    }
    space.catalogs = path_join(arena, space.root, CATALOGS);
    vec_push(&assembly->tablespaces, space);

    bool ok = make_directory(assembly, space.root, error) &&
              make_directory(assembly, space.catalogs, error) &&
              make_directory(assembly, path_join(arena, space.root, ASSEMBLY_WHOLE), error);

    /* The census begins with the shared catalogs, and has no template0. */
    for (size_t i = 1; ok && i <= assembly->staged->databases.count; i++)
        ok = add_place(assembly, assembly->tablespaces.count - 1, i, error);
    return ok;
}

static bool add_shared(Assembly *assembly, Error *error)
{
    Arena *arena = &assembly->arena;
    const char *root = root_of(assembly);
    bool ok = take_from_stage(assembly,
                              arena_format(arena, "%s/%d/%d", assembly->stage->directory,
                                           CENSUS_SHARED, GLOBAL_TABLESPACE),
                              path_join(arena, root, "global"), (MirrorUpdate){0}, error) &&
              make_directory(assembly, path_join(arena, root, "pg_multixact"), error);

    /* A start of the new server would write through a link, so these are always copies. */
    for (size_t i = 0; ok && i < lengthof(status_directories); i++) {
        assembly->status[i] = (Mirror){.directory = path_join(arena, root, status_directories[i]),
                                       .transfer = TRANSFER_COPY,
                                       .mode = assembly->mode & 0640};
        ok = make_directory(assembly, assembly->status[i].directory, error);
    }
    return ok;
}

/* The file system may be production's, whose server panics when it is full. */
static bool has_room(Assembly *assembly, Error *error)
{
    const char *new = assembly->new->datadir;
    uint64_t needed = SPARE_BYTES;

    for (size_t i = 0; i < lengthof(status_directories); i++)
        needed += tree_size(arena_format(&assembly->arena, "%s/%s/.", assembly->old->datadir,
                                         status_directories[i]));
    if (!is_on_one_file_system(assembly->stage->directory, new))
        needed += tree_size(assembly->stage->directory);
    return file_free_space(new) >= needed ||
           error_set(error, "the switch needs %" PRIu64 " MB of free space in \"%s\"",
                     needed / 1000000, new);
}

bool assembly_create(Assembly *assembly, Error *error)
{
    static const char *const replaced[] = {"base", "global", "pg_xact", "pg_multixact"};
    const Cluster *new = assembly->new;
    Arena *arena = &assembly->arena;
    Control control = {0};
    bool ok = control_read(&control, new->bindir, new->datadir, error);
    const char *version = arena_format(arena, "PG_%s_%s", major_name(assembly->stage->major).text,
                                       control_value(&control, CONTROL_CATALOG_VERSION, arena));

    assembly->mode = file_mode(new->datadir) & 0750;
    assembly_remove(assembly->old->datadir, new->datadir);
    for (size_t i = 0; i < lengthof(replaced); i++)
        ok = ok && is_plain_directory(new->datadir, replaced[i], arena, error);
    ok = ok && has_room(assembly, error) &&
         add_tablespace(assembly, DEFAULT_TABLESPACE, version, error) &&
         add_shared(assembly, error);
    vec_each (oid, &assembly->stage->manifest.tablespaces)
        ok = ok && (*oid == DEFAULT_TABLESPACE || add_tablespace(assembly, *oid, version, error));
    vec_each (space, &assembly->tablespaces)
        ok = ok && sync_tree(space->root, error);
    control_free(&control);
    return ok;
}

static bool converts_multixacts(const Assembly *assembly)
{
    return major_converts_multixacts(datadir_major(assembly->old->datadir), assembly->stage->major);
}

static bool copy_status(Assembly *assembly, bool ahead, Error *error)
{
    size_t count = converts_multixacts(assembly) ? 1 : lengthof(status_directories);
    bool ok = true;

    for (size_t i = 0; ok && i < count; i++)
        ok = mirror_update(
            &assembly->status[i],
            path_join(&assembly->arena, assembly->old->datadir, status_directories[i]),
            (MirrorUpdate){.ahead = ahead, .synced = true}, error);
    return ok;
}

/* Adds the main forks that it has found to the count. */
static bool take_relations(Assembly *assembly, AssemblyPlace *place, const Census *census,
                           bool ahead, size_t *found, Error *error)
{
    Selection selection;

    select_relations(&selection, assembly, place, census);

    bool ok = selection.passages.count == 0 ||
              mirror_update(&place->relations,
                            datadir_of_database(&assembly->arena, assembly->old->datadir,
                                                assembly->tablespaces.items[place->tablespace].oid,
                                                oid_of(assembly, place)),
                            (MirrorUpdate){is_old_clusters, &selection, ahead,
                                           .synced = assembly->transfer == TRANSFER_LINK},
                            error);
    *found += selection.main_forks;
    map_free(&selection.passages);
    return ok;
}

bool assembly_work_ahead(Assembly *assembly, Error *error)
{
    size_t found = 0;

    vec_each (place, &assembly->places)
        if (assembly->transfer == TRANSFER_LINK &&
            !take_relations(assembly, place, assembly->staged, true, &found, error))
            return false;
    return copy_status(assembly, true, error);
}

static size_t count_transferred(const Census *census)
{
    size_t count = 0;

    vec_each (database, &census->databases)
        vec_each (relation, &database->relations)
            count += relation->passage != PASSAGE_NONE &&
                     census_find_row(&database->rows, relation->oid) != NULL;
    return count;
}

bool assembly_complete(Assembly *assembly, const Census *now, uint64_t *next_offset, Error *error)
{
    Arena *arena = &assembly->arena;
    size_t found = 0;

    vec_each (space, &assembly->tablespaces) {
        if (space->location != NULL &&
            !text_is(space->location, read_location(arena, assembly->old->datadir, space->oid)))
            return error_set(error, "the tablespace in \"%s\" has been moved", space->location);
        if (space->location != NULL && file_exists(space->target))
            return error_set(error, "directory \"%s\" exists already", space->target);
    }
    vec_each (place, &assembly->places)
        if (!take_relations(assembly, place, now, false, &found, error))
            return false;
    if (found != count_transferred(now))
        return error_set(error, "a relation of the old cluster has no file");
    return copy_status(assembly, false, error) &&
           (!converts_multixacts(assembly) ||
            multixact_convert(path_join(arena, assembly->old->datadir, "pg_multixact"),
                              path_join(arena, root_of(assembly), "pg_multixact"),
                              &now->head.counters, now->head.page_size, assembly->mode & 0640,
                              next_offset, error));
}

static bool move(const char *from, const char *to, Error *error)
{
    return rename(from, to) == 0 || error_file(error, "rename directory", from);
}

/* What is replaced is removed later, with the assembly. */
static bool replace(Assembly *assembly, const char *root, const char *name, const char *target,
                    Error *error)
{
    Arena *arena = &assembly->arena;

    return (!file_exists(target) ||
            move(target, arena_format(arena, "%s/%s.old", root, name), error)) &&
           move(path_join(arena, root, name), target, error);
}

/* The new cluster keeps its own control file, and with it its system identifier. */
bool assembly_install_shared(Assembly *assembly, Error *error)
{
    static const char *const names[] = {"global", "pg_xact", "pg_multixact"};
    Arena *arena = &assembly->arena;
    const char *new = assembly->new->datadir;
    const char *root = root_of(assembly);
    const char *control = path_join(arena, new, CONTROL_FILE);
    bool ok = link(control, path_join(arena, root, CONTROL_FILE)) == 0 ||
              error_file(error, "link file", control);

    for (size_t i = 0; i < lengthof(names); i++)
        ok = ok && replace(assembly, root, names[i], path_join(arena, new, names[i]), error);
    vec_each (space, &assembly->tablespaces) {
        const char *path = arena_format(arena, "%s/pg_tblspc/%" PRIu32, new, space->oid);

        if (ok && space->location != NULL)
            ok = (symlink(space->location, path) == 0 ||
                  error_file(error, "create symbolic link", path)) &&
                 file_sync(path_directory(arena, path), error);
    }
    return ok;
}

static bool renumber(Assembly *assembly, const AssemblyPlace *place, const Census *now,
                     Error *error)
{
    Renumberings changes = {0};

    if (place->database >= now->databases.count)
        return true;

    const CensusDatabase *database = &now->databases.items[place->database];
    const CensusRows *earlier = &assembly->staged->databases.items[place->database].rows;
    for (size_t i = 0; i < MIN_OF(database->rows.count, earlier->count); i++) {
        const CensusRow *row = &database->rows.items[i];

        if (row->file == earlier->items[i].file)
            continue;

        /* A file number is unique only within a tablespace. */
        const CensusRelation *relation = census_find_relation(database, row->oid);
        if (relation == NULL ||
            relation->tablespace == assembly->tablespaces.items[place->tablespace].oid)
            vec_push(&changes, ((Renumbering){row->oid, earlier->items[i].file, row->file}));
    }

    bool ok = install_renumber(catalogs_of(assembly, place), &changes, error);
    free(changes.items);
    return ok;
}

bool assembly_install_catalogs(Assembly *assembly, const Census *now, Error *error)
{
    vec_each (place, &assembly->places)
        if (!renumber(assembly, place, now, error))
            return false;
    vec_each (space, &assembly->tablespaces) {
        if (!replace(assembly, space->root, CATALOGS, space->target, error))
            return false;
        space->catalogs = space->target;
    }
    return true;
}

/* A server has written to the catalogs through their links, but may have added files. */
bool assembly_install_whole(Assembly *assembly, Error *error)
{
    vec_each (place, &assembly->places) {
        const AssemblyTablespace *space = &assembly->tablespaces.items[place->tablespace];

        if (space->catalogs == space->target && !link_catalogs(assembly, place, true, error))
            return false;
    }
    vec_each (space, &assembly->tablespaces)
        if (!replace(assembly, space->root, ASSEMBLY_WHOLE, space->target, error) ||
            !file_sync(space->root, error) ||
            !file_sync(path_directory(&assembly->arena, space->target), error))
            return false;
    return true;
}

/* A standby's sequence may be ahead of the primary's, so it takes that file from the kit. */
void assembly_classify(const Assembly *assembly, const Census *now, Buf *out)
{
    vec_each (place, &assembly->places) {
        const Mirror *const mirrors[] = {&place->catalogs, &place->relations};
        Selection selection;
        const char *rest;

        select_relations(&selection, assembly, place, now);
        for (size_t i = 0; i < lengthof(mirrors); i++) {
            vec_each (file, &mirrors[i]->files) {
                uint32_t passage = passage_of(&selection, file->name, &rest);

                if (file->present && *rest == '\0')
                    buf_format(out, "%c\t%" PRIu32 "\t%" PRIu32 "\t%s\n",
                               passage == PASSAGE_FILES ? 't' : 'f',
                               assembly->tablespaces.items[place->tablespace].oid,
                               oid_of(assembly, place), file->name);
            }
        }
        map_free(&selection.passages);
    }
}

void assembly_remove_copies(Assembly *assembly)
{
    if (assembly->stage == NULL)
        return;
    if (assembly->transfer != TRANSFER_LINK)
        assembly_remove(assembly->old->datadir, assembly->new->datadir);
    for (size_t i = 0; i < lengthof(assembly->status); i++)
        if (assembly->status[i].directory != NULL)
            tree_remove(assembly->status[i].directory);
}

void assembly_free(Assembly *assembly)
{
    vec_each (place, &assembly->places) {
        mirror_free(&place->catalogs);
        mirror_free(&place->relations);
    }
    for (size_t i = 0; i < lengthof(assembly->status); i++)
        mirror_free(&assembly->status[i]);
    free(assembly->places.items);
    free(assembly->tablespaces.items);
    arena_free(&assembly->arena);
    *assembly = (Assembly){0};
}

void assembly_remove(const char *old_datadir, const char *new_datadir)
{
    Arena arena = {0};
    Args links = {0};
    const char *tablespaces = path_join(&arena, old_datadir, "pg_tblspc");

    (void)!file_list(tablespaces, &links);
    vec_each (name, &links)
        tree_remove(root_in(&arena, path_join(&arena, tablespaces, *name), old_datadir));
    tree_remove(path_join(&arena, new_datadir, ASSEMBLY_DIRECTORY));
    args_free(&links);
    arena_free(&arena);
}
