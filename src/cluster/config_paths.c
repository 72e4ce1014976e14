#include "cluster/config_paths.h"

#include <ctype.h>
#include <fnmatch.h>
#include <string.h>

#include "base/file.h"
#include "cluster/datadir.h"

/* What may stand around a path in a command, a list or a connection string. */
#define SEPARATORS " \t'\",;=|&<>()"

typedef struct Move {
    Config *config;
    ConfigTree *tree;
    Arena *arena;
    const char *new_datadir;
    Error *error;
} Move;

static bool places_main_file(const char *name)
{
    return text_is(name, "data_directory") || text_is(name, "config_file") ||
           text_is(name, "hba_file") || text_is(name, "ident_file");
}

static bool is_path_parameter(const char *name)
{
    return fnmatch("*_file", name, 0) == 0 || fnmatch("*keyfile", name, 0) == 0 ||
           fnmatch("*_dir", name, 0) == 0 || fnmatch("*_directory", name, 0) == 0;
}

/* Of a pattern such as "archive/%f", only the directory is there to take. */
static bool take_from_datadir(Move *move, const char *name)
{
    const char *path = path_from(move->arena, move->tree->datadir, name);
    const char *below = config_tree_below(move->tree, path, move->tree->datadir);
    const char *target;

    if (text_is_empty(below) || fnmatch("*.signal", below, 0) == 0 ||
        datadir_is_servers_own(arena_strndup(move->arena, below, strcspn(below, "/"))))
        return true;
    if (!file_exists(path) && strchr(below, '/') != NULL)
        path = path_directory(move->arena, path);
    return config_tree_take(move->tree, path, &target, move->error);
}

static bool take_contents(Move *move, const char *directory)
{
    Args names = {0};
    bool ok = true;

    (void)!file_list(path_from(move->arena, move->tree->datadir, directory), &names);
    vec_each (name, &names)
        ok = ok && take_from_datadir(move, path_join(move->arena, directory, *name));
    args_free(&names);
    return ok;
}

static bool is_name_byte(char c)
{
    return isalnum((unsigned char)c) || (c != '\0' && strchr("._-", c) != NULL) || (c & 0x80) != 0;
}

/* Only a whole path counts: /srv/pg is no part of /srv/pg-archive or of /backup/srv/pg. */
static const char *replace_path(Arena *arena, const char *text, const char *from, const char *to)
{
    Buf result = {0};
    const char *rest = text;

    for (const char *found; from != NULL && (found = strstr(rest, from)) != NULL;) {
        const char *after = found + strlen(from);
        bool whole = !is_name_byte(*after) && (found == text || !is_name_byte(found[-1]));

        buf_add(&result, rest, (size_t)(found - rest));
        buf_add_text(&result, whole ? to : from);
        rest = after;
    }
    buf_add_text(&result, rest);
    text = arena_strdup(arena, buf_text(&result));
    buf_free(&result);
    return text;
}

static const char *replace_datadir(Move *move, const char *text, const char *to)
{
    const char *given = move->tree->datadir;
    const char *replaced = replace_path(move->arena, text, given, to);

    return text_is(replaced, text)
               ? replace_path(move->arena, text, path_resolve(move->arena, given), to)
               : replaced;
}

/* The server runs in its data directory, so any word may be the name of a file there. */
static bool move_words(Move *move, const char *value, const char **moved)
{
    char *words = arena_strdup(move->arena, replace_datadir(move, value, "."));
    char *position;

    *moved = replace_datadir(move, value, move->new_datadir);
    for (const char *word = strtok_r(words, SEPARATORS, &position); word != NULL;
         word = strtok_r(NULL, SEPARATORS, &position))
        if (!take_from_datadir(move, word))
            return false;
    return true;
}

/* The value is one path.  Of the configuration's own directory, only files that exist are taken. */
static bool move_path(Move *move, const ConfigLine *line, const char **moved)
{
    const char *path = path_from(move->arena, move->tree->datadir, line->value);
    const char *below = config_tree_below(move->tree, path, move->tree->datadir);
    bool written_by_server = text_is(line->name, "external_pid_file");

    *moved = line->value;
    if (below == NULL && !written_by_server && file_size(path) > 0 &&
        !text_is_empty(config_tree_below(move->tree, path, move->tree->directory))) {
        if (!config_tree_take(move->tree, path, &below, move->error))
            return false;
        *moved = path_join(move->arena, move->new_datadir, below);
        return true;
    }
    if (below == NULL) {
        if (line->value[0] != '/' || !text_is(replace_datadir(move, line->value, ""), line->value))
            *moved = path;
        return true;
    }
    if (line->value[0] == '/' || strstr(line->value, "..") != NULL)
        *moved = path_from(move->arena, move->new_datadir, below);
    return written_by_server ||
           (take_from_datadir(move, below) &&
            (!text_is(line->name, "ssl_crl_dir") || take_contents(move, below)));
}

/* A value may hold a password, so the report does not have it. */
static bool move_line(Move *move, ConfigLine *line, Report *report)
{
    ChangeReport change = {.parameter = line->name,
                           .change = "moved",
                           .file = line->file->target,
                           .line = line->number};
    bool is_path = is_path_parameter(line->name) && line->value[0] != '\0' &&
                   strstr(line->value, "FILE:") == NULL;
    const char *moved;

    if (places_main_file(line->name)) {
        config_comment_out(move->config, line, "it is in this data directory");
        change.detail = "commented out, since it is in the new data directory";
        report_add_change(report, change);
        return true;
    }
    if (!(is_path ? move_path(move, line, &moved) : move_words(move, line->value, &moved)))
        return false;
    if (!text_is(moved, line->value)) {
        config_rewrite(move->config, line, line->name, moved, "moved");
        change.detail = "no longer leads through the old cluster's directory";
        report_add_change(report, change);
    }
    return true;
}

bool config_paths_move(Config *config, const char *new_datadir, Report *report, Error *error)
{
    Move move = {config, &config->tree, &config->tree.arena, new_datadir, error};

    vec_each (line, &config->lines)
        if (!move_line(&move, line, report))
            return false;

    /* The defaults of ssl_cert_file and ssl_key_file. */
    return take_from_datadir(&move, "server.crt") && take_from_datadir(&move, "server.key");
}
