/*
 * A cluster's configuration files in memory, each with the place that it is to have in another
 * data directory.  Only references between files are read here, because no server lists those.
 */
#ifndef CONFIG_CONFIG_TREE_H
#define CONFIG_CONFIG_TREE_H

#include "base/error.h"
#include "base/map.h"

/* Of one file. */
#define CONFIG_MOST_MEGABYTES 64

typedef enum ConfigKind {
    CONFIG_SETTINGS, /* postgresql.conf and its like */
    CONFIG_RULES,    /* pg_hba.conf, pg_ident.conf and their like */
    CONFIG_OTHER,    /* such as a certificate */
    CONFIG_LINK,     /* to a file that belongs to no cluster */
    CONFIG_DIRECTORY,
} ConfigKind;

typedef struct ConfigFile {
    ConfigKind kind;
    const char *source;
    const char *real_source; /* with symbolic links resolved */
    const char *target;      /* relative to the new data directory */
    bool in_datadir;         /* the server looks for it there, wherever postgresql.conf is */
    unsigned mode;
    size_t depth;    /* of inclusion */
    VEC(Span) lines; /* without their newlines */
} ConfigFile;

/* Set the directories, which are absolute, and the rest to zero. */
typedef struct ConfigTree {
    const char *datadir;
    const char *directory; /* of postgresql.conf */

    VEC(ConfigFile *) files;
    Map targets; /* to positions in "files" */
    Arena arena;
} ConfigTree;

/* Reads a file that has a fixed place.  One that does not exist reads as empty. */
bool config_tree_add(ConfigTree *tree, ConfigKind kind, const char *source, const char *target,
                     Error *error) MUST_CHECK;

/* Reads all that the files include.  References are rewritten so that they lead to the copies. */
bool config_tree_follow_includes(ConfigTree *tree, Error *error) MUST_CHECK;

/* Takes a file along, or a directory without its contents.  Sets "target" to where it goes. */
bool config_tree_take(ConfigTree *tree, const char *source, const char **target,
                      Error *error) MUST_CHECK;

/* The part of a path below the directory, under either of that one's names; or NULL. */
const char *config_tree_below(ConfigTree *tree, const char *path, const char *directory);

/* Reads a line of CONFIG_SETTINGS.  Only for a file that no server can be asked about. */
bool config_tree_read_setting(Arena *arena, Span line, const char **name, const char **value);

/* Cuts the next word of a line of CONFIG_RULES off "rest", with its quotes. */
bool config_tree_next_word(Span *rest, Span *word);

/* Replaces a part of a line. */
void config_tree_splice(ConfigTree *tree, Span *line, Span part, const char *text);

/* Appends a value as postgresql.conf quotes it. */
void config_tree_quote(Buf *out, const char *value);

void config_tree_free(ConfigTree *tree);

#endif
