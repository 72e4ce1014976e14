#include "config/config_carry.h"

#include "base/file.h"
#include "base/path.h"
#include "cluster/datadir.h"
#include "config/config_store.h"
#include "config/parameters.h"
#include "server/trial.h"

#define HEADING "# Each cutover writes the marked lines below anew. Set your own values elsewhere."
#define MARK "# pg_hoist: "

/* initdb writes these into every postgresql.conf, so they are not the operator's choice. */
static const Assignment initial[] = {{"autovacuum_worker_slots", "16"},
                                     {"max_connections", "100"},
                                     {"max_wal_size", "1GB"},
                                     {"min_wal_size", "80MB"},
                                     {"shared_buffers", "128MB"}};

typedef struct Carry {
    const ConfigCopy *copy;
    Config old;
    Config own;     /* the new cluster's, as the operator has it */
    Config carried; /* its first file is the new postgresql.auto.conf */
    Parameters parameters;
    Buf differing; /* names */
} Carry;

/* This comes before the new cluster is read, since such a line may keep it from starting. */
static bool remove_earlier_lines(const char *path, Error *error)
{
    Buf text = {0};
    Buf kept = {0};
    bool below = false;
    bool ok = file_read(path, &text) || !file_exists(path) || error_file(error, "read file", path);
    Span line;

    for (Span rest = buf_span(&text); span_split(&rest, '\n', &line);) {
        bool is_heading = span_is(line, HEADING);

        below |= is_heading;
        if (!is_heading && !(below && (line.length == 0 || span_contains(line, MARK))))
            buf_add_line(&kept, line);
    }
    buf_truncate(&kept, span_without_newlines(buf_span(&kept)).length);
    buf_add_char(&kept, '\n');
    ok = ok && (!below || file_replace(path, buf_span(&kept), file_mode(path), error));
    buf_free(&text);
    buf_free(&kept);
    return ok;
}

static const ConfigLine *find_own(const Carry *carry, const char *name)
{
    const ConfigLine *line = config_find(&carry->own, name);

    for (size_t i = 0; line != NULL && i < lengthof(initial); i++)
        if (text_is(name, initial[i].name) && text_is(line->value, initial[i].value) &&
            line->file == carry->own.tree.files.items[0])
            return NULL;
    return line;
}

static void take_line(Carry *carry, const ConfigLine *line)
{
    const char *successor = parameters_successor(&carry->parameters, line->name);
    const char *name = successor ? successor : line->name;
    const ConfigLine *written = config_find(&carry->own, name);

    if (command_line_is_place(name) || (written != NULL && text_is(written->value, line->value)))
        return;
    if (find_own(carry, name) != NULL) {
        buf_separate(&carry->differing, ", ");
        buf_add_text(&carry->differing, name);
        return;
    }
    config_append(&carry->carried, line->name, line->value, "as in the old cluster");
    config_copy_note(carry->copy, config_find(&carry->carried, line->name), "added",
                     "carried over, since the new cluster's own configuration leaves it open");
}

static bool choose_lines(Carry *carry, const char *path, Error *error)
{
    ConfigTree *tree = &carry->carried.tree;

    *tree =
        (ConfigTree){.datadir = carry->old.tree.datadir, .directory = carry->old.tree.directory};
    if (!config_tree_add(tree, CONFIG_SETTINGS, path, CONFIG_AUTOMATIC, error))
        return false;
    vec_push(&tree->files.items[0]->lines, span_of(HEADING));
    vec_each (line, &carry->old.lines)
        if (line == config_find(&carry->old, line->name))
            take_line(carry, line);
    return true;
}

/* The values are not shown, since one may hold a password. */
static void warn_of_differences(const Carry *carry)
{
    Error warning = {0};

    if (carry->differing.length == 0)
        return;
    error_set(&warning, "the new cluster keeps its own value of %s", carry->differing.data);
    error_detail(&warning,
                 "The old cluster has another value. Without --start-command, one from the "
                 "old server's command line still counts until the first restart.");
    error_hint(&warning, "Compare the two, or give --copy-config to take the old configuration.");
    report_warn(carry->copy->report, NULL, &warning);
    error_clear(&warning);
}

static bool write_lines(Carry *carry, Error *error)
{
    const ConfigCopy *copy = carry->copy;
    Identity identity = {.wal_segment_mb = copy->identity->wal_segment_mb};
    ConfigCopy translation = *copy;

    translation.identity = &identity;
    if (!config_copy_translate(&translation, &carry->carried, error))
        return false;

    /* The translation may have added a limit that was split off another. */
    vec_each (line, &carry->carried.lines)
        if (find_own(carry, line->name) != NULL)
            config_comment_out(&carry->carried, line, "this cluster has its own");
    if (!config_store_supplement(&carry->carried.tree, copy->new->datadir, error))
        return false;
    config_copy_warn_of_archive(copy, &carry->carried);
    if (trial_start(copy->new, copy->private_directory, error))
        return true;
    error_prefix(error, "the new server does not start with the old cluster's settings: ");
    return error_hint(error, "Install what the new version lacks, or give the parameter a value in "
                             "the new cluster's postgresql.conf. Then run this command again.");
}

static void warn_of_unread(const ConfigCopy *copy)
{
    Error warning = {0};

    error_set(&warning, "no setting of the old cluster's files is carried over");
    error_detail(&warning, "A server of that version cannot list them.");
    error_hint(&warning, "Compare the two clusters' configuration files.");
    report_warn(copy->report, NULL, &warning);
    error_clear(&warning);
}

bool config_carry(const ConfigCopy *copy, Error *error)
{
    if (!major_has(datadir_major(copy->old->datadir), FEATURE_FILE_SETTINGS)) {
        warn_of_unread(copy);
        return true;
    }

    Carry carry = {
        .copy = copy,
        .parameters = {.bindir = copy->new->bindir, .private_directory = copy->private_directory}};
    Arena arena = {0};
    const char *path = path_join(&arena, copy->new->datadir, CONFIG_AUTOMATIC);
    CommandLine start;

    command_line_read(&start, copy->old->datadir);

    bool ok = remove_earlier_lines(path, error) &&
              config_read(&carry.own, copy->new, copy->new->datadir, error) &&
              config_read(&carry.old, copy->old, copy->old->datadir, error);
    if (ok)
        config_add_command_line(&carry.old, &start, NULL);
    ok = ok && choose_lines(&carry, path, error) &&
         (carry.carried.lines.count == 0 || write_lines(&carry, error));
    warn_of_differences(&carry);
    command_line_free(&start);
    config_free(&carry.old);
    config_free(&carry.own);
    config_free(&carry.carried);
    parameters_free(&carry.parameters);
    buf_free(&carry.differing);
    arena_free(&arena);
    return ok;
}
