#include "config/config_paths.h"

#include <ctype.h>
#include <fnmatch.h>
#include <string.h>

#include "base/file.h"
#include "base/path.h"
#include "cluster/datadir.h"

/* What may stand around a path in a command, a list or a connection string. */
#define SEPARATORS " \t'\",:;=|&<>()"

/* Stands for the old data directory, whose own name may have a separator in it. */
#define DATADIR "/\1"

typedef struct Move {
    Config *config;
    ConfigTree *tree;
    Arena *arena;
    const char *new_datadir;
    Error *error;
} Move;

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

/*
 * Only a whole path is replaced.  So /srv/pg matches in "-d/srv/pg", but not in "/srv/pg-archive"
 * or "/backup/srv/pg".
 */
static const char *replace_path(Arena *arena, const char *text, const char *from, const char *to)
{
    Buf result = {0};
    const char *rest = text;

    for (const char *found; from != NULL && (found = strstr(rest, from)) != NULL;) {
        const char *after = found + strlen(from);
        bool whole = !is_name_byte(*after) && (found == text || !is_name_byte(found[-1]) ||
                                               (found > text + 1 && found[-2] == '-'));

        buf_add(&result, rest, (size_t)(found - rest));
        buf_add_text(&result, whole ? to : from);
        rest = after;
    }
    buf_add_text(&result, rest);
    return buf_finish(&result, arena);
}

static const char *replace_datadir(Move *move, const char *text, const char *to)
{
    const char *given = move->tree->datadir;
    const char *replaced = replace_path(move->arena, text, given, to);

    return text_is(replaced, text)
               ? replace_path(move->arena, text, path_resolve(move->arena, given), to)
               : replaced;
}

/*
 * The server runs in its data directory, so a relative path starts there.  Of the configuration's
 * own directory, only files that exist are taken.
 */
static bool move_path(Move *move, const char *value, bool take, const char **moved)
{
    const char *path = path_from(move->arena, move->tree->datadir, value);
    const char *below = config_tree_below(move->tree, path, move->tree->datadir);

    *moved = value;
    if (below == NULL && take && file_size(path) > 0 &&
        !text_is_empty(config_tree_below(move->tree, path, move->tree->directory))) {
        if (!config_tree_take(move->tree, path, &below, move->error))
            return false;
        *moved = path_join(move->arena, move->new_datadir, below);
        return true;
    }
    if (below == NULL) {
        if (value[0] != '/' || !text_is(replace_datadir(move, value, ""), value))
            *moved = path;
        return true;
    }
    if (value[0] == '/' || text_starts_with(value, "../") || strstr(value, "/../") != NULL)
        *moved = path_from(move->arena, move->new_datadir, below);
    return !take || take_from_datadir(move, below);
}

/* A word may as well name a log that a command appends to, so a large file is no error here. */
static bool move_word(Move *move, const ConfigLine *line, const char *word, Buf *out)
{
    const char *mark = strstr(word, DATADIR);
    const char *path =
        mark ? arena_format(move->arena, "%s%s", move->tree->datadir, mark + strlen(DATADIR))
             : word;
    bool is_command =
        strstr(line->name, "_command") != NULL || strstr(line->name, "conninfo") != NULL;
    bool is_small =
        file_size(path_from(move->arena, move->tree->datadir, path)) >> 20 < CONFIG_MOST_MEGABYTES;
    const char *moved = word;
    bool ok = word[0] == '\0' || !(is_command || strchr(word, '/')) ||
              (move_path(move, path, is_small, &moved) &&
               (fnmatch("*_path", line->name, 0) != 0 || take_contents(move, path)));

    buf_add(out, word, mark ? (size_t)(mark - word) : 0);
    buf_add_text(out, moved);
    if (moved != path && moved != word && word[strlen(word) - 1] == '/')
        buf_add_char(out, '/');
    return ok;
}

static bool move_words(Move *move, const ConfigLine *line, const char **moved)
{
    const char *rest = replace_datadir(move, line->value, DATADIR);
    Buf result = {0};
    bool ok = true;

    while (ok && *rest != '\0') {
        size_t length = strcspn(rest, SEPARATORS);
        size_t gap = strspn(rest + length, SEPARATORS);

        ok = move_word(move, line, arena_strndup(move->arena, rest, length), &result);
        buf_add(&result, rest + length, gap);
        rest += length + gap;
    }
    *moved = buf_finish(&result, move->arena);
    return ok;
}

/* Any value but a path may hold a password, so the report does not have it. */
static bool move_line(Move *move, ConfigLine *line, Report *report)
{
    ChangeReport change = {.parameter = line->name,
                           .change = "moved",
                           .file = line->file->target,
                           .line = line->number};
    bool is_path = is_path_parameter(line->name) && line->value[0] != '\0' &&
                   strstr(line->value, "FILE:") == NULL;
    const char *moved;

    if (command_line_is_place(line->name)) {
        config_comment_out(move->config, line, "the new cluster has its own");
        change.detail = "commented out, since the new cluster has its own";
        report_add_change(report, change);
        return true;
    }
    if (!(is_path ? move_path(move, line->value, !text_is(line->name, "external_pid_file"), &moved)
                  : move_words(move, line, &moved)) ||
        (is_path && text_is(line->name, "ssl_crl_dir") && !take_contents(move, line->value)))
        return false;
    if (!text_is(moved, line->value)) {
        config_rewrite(move->config, line, line->name, moved, "moved");
        change.detail = is_path ? arena_format(move->arena, "now %s", moved)
                                : "its paths no longer lead through the old cluster's directory";
        report_add_change(report, change);
    }
    return true;
}

/* What a script means by a path cannot be known, so it is not edited. */
static void warn_of_scripts(Move *move, Report *report)
{
    Error warning = {0};

    vec_each (file, &move->tree->files) {
        bool found = false;

        vec_each (line, &(*file)->lines) {
            if ((*file)->kind != CONFIG_OTHER || found ||
                memchr(line->start, '/', line->length) == NULL)
                continue;

            const char *text = arena_strndup(move->arena, line->start, line->length);
            found = !text_is(replace_datadir(move, text, ""), text);
        }
        if (!found)
            continue;
        error_set(&warning, "the copied file \"%s\" names the old data directory", (*file)->target);
        error_hint(&warning,
                   "Edit the copy, and bring along what it uses, before the new server starts.");
        report_warn(report, NULL, &warning);
    }
    error_clear(&warning);
}

bool config_paths_move(Config *config, const char *new_datadir, Report *report, Error *error)
{
    Move move = {config, &config->tree, &config->tree.arena, new_datadir, error};

    vec_each (line, &config->lines)
        if (!move_line(&move, line, report))
            return false;
    warn_of_scripts(&move, report);

    /* The defaults of ssl_cert_file and ssl_key_file. */
    return take_from_datadir(&move, "server.crt") && take_from_datadir(&move, "server.key");
}
