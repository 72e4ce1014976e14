#include "config/command_line.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "base/path.h"
#include "base/quote.h"
#include "cluster/datadir.h"
#include "server/postmaster.h"

/* The server's options that take a value. */
#define WITH_VALUE "BCcDdfhkNprStW-"

/* The options that stand for a setting.  One with a value here takes none. */
static const struct {
    char letter;
    const char *name;
    const char *value;
} letters[] = {{'B', "shared_buffers", NULL},
               {'E', "log_statement", "all"},
               {'F', "fsync", "off"},
               {'N', "max_connections", NULL},
               {'S', "work_mem", NULL},
               {'e', "datestyle", "euro"},
               {'h', "listen_addresses", NULL},
               {'i', "listen_addresses", "*"},
               {'k', "unix_socket_directories", NULL},
               {'l', "ssl", "on"},
               {'p', "port", NULL}};

static void assign(CommandLine *line, const char *name, const char *value)
{
    value = arena_strdup(&line->arena, value);
    vec_each (setting, &line->settings) {
        if (text_is(setting->name, name)) {
            setting->value = value;
            return;
        }
    }
    vec_push(&line->settings, ((Assignment){name, value}));
}

static void take_assignment(CommandLine *line, const char *text)
{
    size_t length = strcspn(text, "=");
    char *name = arena_strndup(&line->arena, text, length);

    for (char *c = name; *c != '\0'; c++)
        *c = (char)(*c == '-' ? '_' : tolower((unsigned char)*c));
    assign(line, name, text + length + (text[length] == '='));
}

static void take_option(CommandLine *line, char letter, const char *value)
{
    for (size_t i = 0; i < lengthof(letters); i++) {
        if (letters[i].letter == letter) {
            assign(line, letters[i].name, letters[i].value ? letters[i].value : value);
            return;
        }
    }
    if (letter == 'c' || letter == '-')
        take_assignment(line, value);
    else if (letter == 'D')
        line->directory = arena_strdup(&line->arena, value);
    else
        args_add(&line->others, (char[]){'-', letter, '\0'});
}

/* Several letters may share a word.  Returns the number of words that have been used. */
static size_t take_word(CommandLine *line, char *const *words)
{
    if (words[0][0] != '-')
        return 1;
    for (const char *letter = words[0] + 1; *letter != '\0'; letter++) {
        if (strchr(WITH_VALUE, *letter) != NULL) {
            bool apart = letter[1] == '\0' && words[1] != NULL;

            take_option(line, *letter, apart ? words[1] : letter + 1);
            return apart ? 2 : 1;
        }
        take_option(line, *letter, "");
    }
    return 1;
}

void command_line_read(CommandLine *line, const char *directory)
{
    Args words = {0};

    *line = (CommandLine){0};
    postmaster_arguments(directory, &words);
    for (size_t i = 0; i < words.count;)
        i += take_word(line, words.items + i);
    args_free(&words);
}

bool command_line_is_place(const char *name)
{
    return text_is(name, "data_directory") || text_is(name, "config_file") ||
           text_is(name, "hba_file") || text_is(name, "ident_file");
}

/* In a cluster that has been moved or copied, -D names a directory that is no longer its own. */
static bool is_directory_of(CommandLine *line, const Cluster *cluster)
{
    Arena *arena = &line->arena;
    const char *datadir = text_starts_with(line->directory, "/")
                              ? datadir_find(arena, cluster->bindir, line->directory)
                              : NULL;

    return datadir != NULL &&
           text_is(path_resolve(arena, datadir), path_resolve(arena, cluster->datadir));
}

bool command_line_follow(CommandLine *line, Cluster *cluster, Error *error)
{
    Buf options = {0};
    bool ok = true;

    vec_each (setting, &line->settings) {
        if (!command_line_is_place(setting->name) || text_is(setting->name, "data_directory"))
            continue;
        if (setting->value[0] == '/') {
            buf_format(&options, "-c %s=", setting->name);
            quote_shell(&options, setting->value);
            buf_add_char(&options, ' ');
        } else if (strstr(cluster->options, setting->name) == NULL) {
            error_set(error, "could not find the %s that the old server was started with",
                      setting->name);
            error_detail(error, "Its command line had the relative path \"%s\".", setting->value);
            ok = error_hint(error, "Give the absolute path with -o \"-c %s=PATH\".", setting->name);
        }
    }
    if (is_directory_of(line, cluster))
        cluster->directory = line->directory;
    cluster->options = arena_format(&line->arena, "%s%s", buf_text(&options), cluster->options);
    buf_free(&options);
    return ok;
}

void command_line_free(CommandLine *line)
{
    free(line->settings.items);
    args_free(&line->others);
    arena_free(&line->arena);
}
