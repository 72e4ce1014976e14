#include "config/config.h"

#include <stdlib.h>

#include "base/file.h"
#include "base/path.h"
#include "cluster/datadir.h"

#define RECOVERY "standby.conf"

static const char places_query[] = "SELECT current_setting('config_file'),"
                                   " current_setting('hba_file'), current_setting('ident_file')";
static const char lines_query[] =
    "SELECT sourcefile, sourceline, lower(name COLLATE \"C\"), setting FROM pg_file_settings"
    " WHERE sourcefile IS NOT NULL ORDER BY seqno";

static bool read_files(ConfigTree *tree, const Rows *places, Error *error)
{
    tree->directory = path_directory(&tree->arena, rows_text(places, 0, 0));
    if (!config_tree_add(tree, CONFIG_SETTINGS, rows_text(places, 0, 0), "postgresql.conf",
                         error) ||
        !config_tree_add(tree, CONFIG_SETTINGS,
                         path_join(&tree->arena, tree->datadir, CONFIG_AUTOMATIC), CONFIG_AUTOMATIC,
                         error))
        return false;
    tree->files.items[1]->in_datadir = true;
    return config_tree_add(tree, CONFIG_RULES, rows_text(places, 0, 1), "pg_hba.conf", error) &&
           config_tree_add(tree, CONFIG_RULES, rows_text(places, 0, 2), "pg_ident.conf", error) &&
           config_tree_follow_includes(tree, error);
}

static void forget_line(Config *config, const ConfigFile *file, size_t number)
{
    size_t kept = 0;

    vec_each (line, &config->lines)
        if (line->file != file || line->number != number)
            config->lines.items[kept++] = *line;
    config->lines.count = kept;
}

/* A file that is included twice is listed twice, and may have one copy or two. */
static bool add_line(Config *config, const Rows *rows, size_t row, Error *error)
{
    Arena *arena = &config->tree.arena;
    const char *source = path_resolve(arena, rows_text(rows, row, 0));
    size_t number = rows_number(rows, row, 1);
    bool found = false;

    vec_each (file, &config->tree.files) {
        if ((*file)->kind != CONFIG_SETTINGS || !text_is((*file)->real_source, source) ||
            number < 1 || number > (*file)->lines.count)
            continue;
        forget_line(config, *file, number);
        vec_push(&config->lines,
                 ((ConfigLine){*file, number, arena_strdup(arena, rows_text(rows, row, 2)),
                               arena_strdup(arena, rows_text(rows, row, 3))}));
        found = true;
    }
    if (found && !text_is_empty(rows_text(rows, row, 2)))
        return true;
    error_set(error, "could not follow the configuration at line %zu of \"%s\"", number,
              rows_text(rows, row, 0));
    return error_detail(error, "The line has an error, or the files have just been changed.");
}

bool config_read(Config *config, const Cluster *reader, const char *datadir, Error *error)
{
    Rows rows = {0};

    *config = (Config){.tree.datadir = datadir};
    if (!major_has(datadir_major(datadir), FEATURE_FILE_SETTINGS))
        return error_set(error, "the server of PostgreSQL %s cannot list its configuration",
                         major_name(datadir_major(datadir)).text);

    bool ok = cluster_query(reader, "template1", places_query, &rows, error) &&
              read_files(&config->tree, &rows, error) &&
              cluster_query(reader, "template1", lines_query, &rows, error);
    for (size_t row = 0; ok && row < rows.count; row++)
        ok = add_line(config, &rows, row, error);
    rows_free(&rows);
    return ok;
}

/* recovery.conf is copied under another name, because a server of 12 or later refuses it. */
bool config_add_recovery(Config *config, Error *error)
{
    ConfigTree *tree = &config->tree;
    const char *source = path_join(&tree->arena, tree->datadir, "recovery.conf");
    ConfigLine line = {0};

    if (!file_exists(source))
        return true;
    if (!config_tree_add(tree, CONFIG_SETTINGS, source, RECOVERY, error))
        return false;
    line.file = tree->files.items[tree->files.count - 1];
    for (line.number = 1; line.number <= line.file->lines.count; line.number++)
        if (config_tree_read_setting(&tree->arena, line.file->lines.items[line.number - 1],
                                     &line.name, &line.value))
            vec_push(&config->lines, line);
    vec_push(&tree->files.items[0]->lines,
             span_of("include '" RECOVERY "'\t# pg_hoist: was recovery.conf\n"));
    return true;
}

const ConfigLine *config_find(const Config *config, const char *name)
{
    for (size_t i = config->lines.count; i-- > 0;)
        if (text_is(config->lines.items[i].name, name))
            return &config->lines.items[i];
    return NULL;
}

static const char *format_line(Arena *arena, const char *name, const char *value,
                               const char *remark)
{
    Buf text = {0};

    buf_format(&text, "%s = ", name);
    config_tree_quote(&text, value);
    buf_format(&text, "\t# pg_hoist: %s", remark);
    return buf_finish(&text, arena);
}

static Span *text_of(const ConfigLine *line)
{
    return &line->file->lines.items[line->number - 1];
}

static Span comment_of(Span line)
{
    bool quoted = false;
    size_t at = 0;

    for (; at < line.length && (quoted || line.start[at] != '#'); at++) {
        quoted ^= line.start[at] == '\'';
        at += quoted && line.start[at] == '\\';
    }
    return at < line.length ? (Span){line.start + at, line.length - at} : span_of("");
}

void config_rewrite(Config *config, ConfigLine *line, const char *name, const char *value,
                    const char *remark)
{
    Arena *arena = &config->tree.arena;
    Span comment = comment_of(*text_of(line));
    const char *text = format_line(arena, name, value, remark);

    if (comment.length > 0)
        text = arena_format(arena, "%s %.*s", text, SPAN_ARGS(comment));
    *text_of(line) = span_of(text);
    line->name = name;
    line->value = arena_strdup(arena, value);
}

void config_comment_out(Config *config, ConfigLine *line, const char *remark)
{
    *text_of(line) = span_of(arena_format(&config->tree.arena, "# pg_hoist: %s: %.*s", remark,
                                          SPAN_ARGS(*text_of(line))));
}

void config_append(Config *config, const char *name, const char *value, const char *remark)
{
    ConfigFile *file = config->tree.files.items[0];
    Arena *arena = &config->tree.arena;

    vec_push(&file->lines, span_of(format_line(arena, name, value, remark)));
    vec_push(&config->lines, ((ConfigLine){file, file->lines.count, arena_strdup(arena, name),
                                           arena_strdup(arena, value)}));
    vec_push(&file->lines, span_of(""));
}

/* postgresql.auto.conf is read last, so a line there would win over one that is appended. */
void config_add_command_line(Config *config, const CommandLine *start, Report *report)
{
    static const char remark[] = "was on the old server's command line";

    vec_each (setting, &start->settings) {
        const ConfigLine *line = config_find(config, setting->name);

        if (command_line_is_place(setting->name) || (line && text_is(line->value, setting->value)))
            continue;
        if (line != NULL && line->file->in_datadir)
            config_rewrite(config, &config->lines.items[line - config->lines.items], line->name,
                           setting->value, remark);
        else
            config_append(config, setting->name, setting->value, remark);
        line = config_find(config, setting->name);
        if (report != NULL)
            report_add_change(report, (ChangeReport){line->name, "added", line->file->target,
                                                     line->number, remark});
    }
}

void config_free(Config *config)
{
    free(config->lines.items);
    config_tree_free(&config->tree);
}
