#include "config/config_tree.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/path.h"

/* The server's own limit. */
#define MOST_DEPTH 10
#define ELSEWHERE "included"
#define BLANKS " \t\r"

/* A name in a file that stands for another file, or for the *.conf files of a directory. */
typedef struct Reference {
    Span written;
    const char *name;
    bool is_directory;
    bool is_list; /* "@name" */
} Reference;

const char *config_tree_below(ConfigTree *tree, const char *path, const char *directory)
{
    const char *real_directory = path_resolve(&tree->arena, directory);
    const char *real_parent = path_resolve(&tree->arena, path_directory(&tree->arena, path));
    const char *below = path_below(path, directory);

    if (below == NULL && real_directory != NULL)
        below = path_below(path, real_directory);
    if (below == NULL && real_directory != NULL && real_parent != NULL)
        below = path_below(path_join(&tree->arena, real_parent, path_name(path)), real_directory);
    return below;
}

static ConfigFile *at_target(const ConfigTree *tree, const char *target)
{
    uint32_t position = map_get(&tree->targets, span_of(target));

    return position == MAP_NONE ? NULL : tree->files.items[position];
}

/* What lies in one of the cluster's two directories keeps its place, unless that is taken. */
static const char *choose_target(ConfigTree *tree, const char *source)
{
    const char *below = config_tree_below(tree, source, tree->datadir);

    if (below == NULL)
        below = config_tree_below(tree, source, tree->directory);

    const ConfigFile *rival = below ? at_target(tree, below) : NULL;
    if (text_is_empty(below) ||
        (rival != NULL && !text_is(rival->real_source, path_resolve(&tree->arena, source))))
        return arena_format(&tree->arena, ELSEWHERE "%s", source);
    return below;
}

static ConfigFile *enter(ConfigTree *tree, ConfigKind kind, const char *source, const char *target)
{
    ConfigFile *file = arena_alloc(&tree->arena, sizeof(*file));

    *file = (ConfigFile){.kind = kind,
                         .source = arena_strdup(&tree->arena, source),
                         .real_source = path_resolve(&tree->arena, source),
                         .target = arena_strdup(&tree->arena, target),
                         .mode = S_IRUSR | S_IWUSR};
    *map_slot(&tree->targets, span_of(target)) = (uint32_t)tree->files.count;
    vec_push(&tree->files, file);
    return file;
}

/* The server refuses a key of its own user's that the group may read, but not one of root's. */
static bool read_lines(ConfigTree *tree, ConfigFile *file, Error *error)
{
    struct stat status;
    Buf text = {0};
    Span line;

    if (stat(file->source, &status) != 0)
        return errno == ENOENT || error_file(error, "read file", file->source);
    if (status.st_size > (off_t)CONFIG_MOST_MEGABYTES << 20)
        return error_set(error, "file \"%s\", which the configuration names, has more than %d MB",
                         file->source, CONFIG_MOST_MEGABYTES);
    file->mode |= status.st_mode & (status.st_uid == geteuid() ? 0750 : S_IXUSR);

    bool ok = file_read(file->source, &text) || error_file(error, "read file", file->source);
    Span rest = {memcpy(arena_alloc(&tree->arena, text.length + 1), buf_text(&text), text.length),
                 text.length};
    while (span_split(&rest, '\n', &line))
        vec_push(&file->lines, line);
    buf_free(&text);
    return ok;
}

bool config_tree_add(ConfigTree *tree, ConfigKind kind, const char *source, const char *target,
                     Error *error)
{
    return at_target(tree, target) != NULL ||
           read_lines(tree, enter(tree, kind, source, target), error);
}

/* A link to a certificate elsewhere stays one, so that the certificate's renewal reaches it. */
bool config_tree_take(ConfigTree *tree, const char *source, const char **target, Error *error)
{
    const char *real = path_resolve(&tree->arena, source);
    struct stat status;

    *target = choose_target(tree, source);
    if (at_target(tree, *target) != NULL || real == NULL || stat(real, &status) != 0)
        return true;

    bool is_link = config_tree_below(tree, real, tree->datadir) == NULL &&
                   config_tree_below(tree, real, tree->directory) == NULL;
    if (!is_link && !S_ISDIR(status.st_mode) && !S_ISREG(status.st_mode))
        return true;

    ConfigFile *file = enter(tree,
                             is_link                   ? CONFIG_LINK
                             : S_ISDIR(status.st_mode) ? CONFIG_DIRECTORY
                                                       : CONFIG_OTHER,
                             source, *target);
    file->in_datadir = true;
    return file->kind != CONFIG_OTHER || read_lines(tree, file, error);
}

bool config_tree_next_word(Span *rest, Span *word)
{
    /* At the end of a line, a backslash only joins the next. */
    while (rest->length > 0 &&
           span_starts_with_any((Span){rest->start + rest->length - 1, 1}, "\\\r"))
        rest->length--;
    span_skip(rest, BLANKS ",");
    word->start = rest->start;
    for (span_cut_before(rest, BLANKS ",#\""); span_starts_with_any(*rest, "\"");
         span_cut_before(rest, BLANKS ",#\"")) {
        span_advance(rest);
        span_cut_before(rest, "\"");
        if (rest->length > 0)
            span_advance(rest);
    }
    word->length = (size_t)(rest->start - word->start);
    return word->length > 0;
}

void config_tree_splice(ConfigTree *tree, Span *line, Span part, const char *text)
{
    const char *after = part.start + part.length;

    *line =
        span_of(arena_format(&tree->arena, "%.*s%s%.*s", (int)(part.start - line->start),
                             line->start, text, (int)(line->start + line->length - after), after));
}

void config_tree_quote(Buf *out, const char *value)
{
    buf_add_char(out, '\'');
    for (; *value != '\0'; value++) {
        if (*value == '\'' || *value == '\\')
            buf_add_char(out, *value);
        if (*value == '\n')
            buf_add_text(out, "\\n");
        else
            buf_add_char(out, *value);
    }
    buf_add_char(out, '\'');
}

static bool is_directive(Span word, Reference *reference)
{
    static const char *const directives[] = {"include_dir", "include", "include_if_exists"};

    for (size_t i = 0; i < lengthof(directives); i++) {
        if (word.length == strlen(directives[i]) &&
            strncasecmp(word.start, directives[i], word.length) == 0) {
            *reference = (Reference){.is_directory = i == 0};
            return true;
        }
    }
    return false;
}

/* The line begins after the parameter's name. */
static void read_value(Arena *arena, Span line, Reference *reference)
{
    Buf name = {0};

    span_skip(&line, BLANKS "=");
    reference->written.start = line.start;
    if (!span_starts_with_any(line, "'"))
        buf_add_span(&name, span_cut_before(&line, BLANKS "#"));
    while (span_starts_with_any(line, "'\\")) {
        bool escape = line.start[0] == '\\';
        bool opening = line.start == reference->written.start;

        span_advance(&line);
        if (!opening && !(escape ? line.length > 0 : span_starts_with_any(line, "'")))
            break;
        if (!opening) {
            buf_add_char(&name, line.start[0]);
            span_advance(&line);
        }
        buf_add_span(&name, span_cut_before(&line, "'\\"));
    }
    reference->written.length = (size_t)(line.start - reference->written.start);
    reference->name = buf_finish(&name, arena);
}

static bool find_in_settings(Arena *arena, Span line, Reference *reference)
{
    span_skip(&line, BLANKS);
    if (!is_directive(span_cut_before(&line, BLANKS "='"), reference))
        return false;
    read_value(arena, line, reference);
    return reference->name[0] != '\0';
}

bool config_tree_read_setting(Arena *arena, Span line, const char **name, const char **value)
{
    Reference reference;

    span_skip(&line, BLANKS);

    Span word = span_cut_before(&line, BLANKS "='#");
    if (word.length == 0 || is_directive(word, &reference))
        return false;
    read_value(arena, line, &reference);
    *name = arena_strndup(arena, word.start, word.length);
    *value = reference.name;
    return true;
}

/* Finds the first reference that begins at "from" or later. */
static bool find_in_rules(Arena *arena, Span line, size_t from, Reference *reference)
{
    Span rest = line;
    Span first;
    Span word;
    Span third;
    Buf name = {0};
    bool found = config_tree_next_word(&rest, &first) && is_directive(first, reference) &&
                 config_tree_next_word(&rest, &word) && !config_tree_next_word(&rest, &third) &&
                 word.start >= line.start + from;

    for (rest = line; !found && config_tree_next_word(&rest, &word);) {
        found = word.start >= line.start + from && word.start[0] == '@' && word.length > 1;
        *reference = (Reference){.is_list = true};
    }
    if (!found)
        return false;
    reference->written = (Span){word.start + reference->is_list, word.length - reference->is_list};
    buf_add_replacing(&name, reference->written, "\"", "");
    reference->name = buf_finish(&name, arena);
    return true;
}

static bool include_file(ConfigTree *tree, const ConfigFile *includer, const char *source,
                         const char *target, Error *error)
{
    if (at_target(tree, target) != NULL || !file_exists(source))
        return true;

    ConfigFile *file = enter(tree, includer->kind, source, target);
    file->depth = includer->depth + 1;
    file->in_datadir = includer->in_datadir;
    return read_lines(tree, file, error);
}

static bool include_directory(ConfigTree *tree, const ConfigFile *includer, const char *source,
                              const char *target, Error *error)
{
    Args names = {0};
    bool ok = file_list(source, &names) || error_file(error, "read directory", source);

    if (at_target(tree, target) == NULL)
        enter(tree, CONFIG_DIRECTORY, source, target)->in_datadir = includer->in_datadir;
    vec_each (name, &names) {
        const char *path = path_join(&tree->arena, source, *name);
        struct stat status;

        if (ok && **name != '.' && text_is(strrchr(*name, '.'), ".conf") &&
            stat(path, &status) == 0 && !S_ISDIR(status.st_mode))
            ok = include_file(tree, includer, path, path_join(&tree->arena, target, *name), error);
    }
    args_free(&names);
    return ok;
}

/* Relative, so that it still holds when the new directory is moved or copied to a standby. */
static void point_to(ConfigTree *tree, const ConfigFile *file, Span *line,
                     const Reference *reference, const char *target)
{
    Buf path = {0};
    Buf quoted = {0};

    for (const char *slash = file->target; (slash = strchr(slash, '/')) != NULL; slash++)
        buf_add_text(&path, "../");
    buf_add_text(&path, target);
    if (file->kind == CONFIG_SETTINGS)
        config_tree_quote(&quoted, path.data);
    else
        buf_format(&quoted, "\"%s\"", path.data);
    config_tree_splice(tree, line, reference->written, quoted.data);
    buf_free(&path);
    buf_free(&quoted);
}

static bool follow(ConfigTree *tree, const ConfigFile *file, Span *line, const Reference *reference,
                   Error *error)
{
    Arena *arena = &tree->arena;
    const char *source = path_from(arena, path_directory(arena, file->source), reference->name);
    const char *target = choose_target(tree, source);

    /* Under a made-up root, so that a way out of the directory shows. */
    const char *as_written = path_from(
        arena, path_directory(arena, path_join(arena, "/new", file->target)), reference->name);
    if (reference->is_list && !file_exists(source))
        return true;
    if (!text_is(as_written, path_join(arena, "/new", target)))
        point_to(tree, file, line, reference, target);
    return (reference->is_directory ? include_directory : include_file)(tree, file, source, target,
                                                                        error);
}

static bool follow_line(ConfigTree *tree, const ConfigFile *file, Span *line, Error *error)
{
    Reference reference;

    if (file->kind == CONFIG_SETTINGS)
        return !find_in_settings(&tree->arena, *line, &reference) ||
               follow(tree, file, line, &reference, error);
    for (size_t from = 0; find_in_rules(&tree->arena, *line, from, &reference);) {
        from = (size_t)(reference.written.start - line->start) + 1;
        if (!follow(tree, file, line, &reference, error))
            return false;
    }
    return true;
}

bool config_tree_follow_includes(ConfigTree *tree, Error *error)
{
    for (size_t i = 0; i < tree->files.count; i++) {
        ConfigFile *file = tree->files.items[i];

        if ((file->kind != CONFIG_SETTINGS && file->kind != CONFIG_RULES) ||
            file->depth > MOST_DEPTH)
            continue;
        vec_each (line, &file->lines)
            if (!follow_line(tree, file, line, error))
                return false;
    }
    return true;
}

void config_tree_free(ConfigTree *tree)
{
    vec_each (file, &tree->files)
        free((*file)->lines.items);
    free(tree->files.items);
    map_free(&tree->targets);
    arena_free(&tree->arena);
}
