#include "config/config_copy.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/file.h"
#include "base/path.h"
#include "cluster/bindir.h"
#include "cluster/datadir.h"
#include "config/config_paths.h"
#include "config/config_store.h"
#include "config/parameters.h"
#include "server/postmaster.h"
#include "server/trial.h"

/*
 * This directory in the new cluster keeps a copy of the old server's postmaster.opts, because
 * pg_upgrade replaces the original.
 */
#define KEPT_START "pg_hoist.start"
#define START_FILE "postmaster.opts"

typedef struct Translation {
    const ConfigCopy *copy;
    Config *config;
    Arena *arena;
    Parameters parameters;
    Major old_major;
    Major new_major;
} Translation;

/* A limit that has been split off another, and has a default of its own. */
typedef struct Split {
    Feature feature;
    const char *from;
    const char *name;
    long initial;
} Split;

static const Split splits[] = {
    {FEATURE_ORIGIN_LIMIT, "max_replication_slots", "max_active_replication_origins", 10},
    {FEATURE_AUTOVACUUM_SLOTS, "autovacuum_max_workers", "autovacuum_worker_slots", 16},
};

static const char defaults_query[] =
    "SELECT lower(name COLLATE \"C\"), concat(vartype, unit), boot_val FROM pg_settings"
    " WHERE context <> 'internal'";

void config_copy_note(const ConfigCopy *copy, const ConfigLine *line, const char *change,
                      const char *detail)
{
    report_add_change(copy->report,
                      (ChangeReport){line->name, change, line->file->target, line->number, detail});
}

static void rename_line(Translation *translation, ConfigLine *line, const char *name)
{
    const char *value = line->value;

    if (text_is(line->name, "wal_keep_segments"))
        value = arena_format(translation->arena, "%" PRIu64 "MB",
                             (uint64_t)strtoul(value, NULL, 0) *
                                 translation->copy->identity->wal_segment_mb);
    config_copy_note(translation->copy, line, "renamed",
                     arena_format(translation->arena, "renamed, and now %s = %s", name, value));
    config_rewrite(translation->config, line, name, value,
                   arena_format(translation->arena, "was %s", line->name));
}

static void translate_line(Translation *translation, ConfigLine *line)
{
    Parameters *parameters = &translation->parameters;
    const char *successor = parameters_successor(parameters, line->name);
    const char *absent = arena_format(translation->arena, "not in PostgreSQL %s",
                                      major_name(translation->new_major).text);

    if (successor != NULL) {
        rename_line(translation, line, successor);
    } else if (!parameters_exists(parameters, line->name)) {
        config_copy_note(translation->copy, line, "removed",
                         arena_format(translation->arena, "%s, and commented out", absent));
        config_comment_out(translation->config, line, absent);
    } else if (text_is(line->name, "password_encryption") &&
               !parameters_takes(parameters, line->name, line->value)) {
        /* It was a switch, of which both positions came to mean md5. */
        config_copy_note(translation->copy, line, "renamed", "its value is now called md5");
        config_rewrite(translation->config, line, line->name, "md5", "was a switch");
    }
}

static void add_line(Translation *translation, const char *name, const char *value,
                     const char *reason)
{
    config_append(translation->config, name, value, reason);
    config_copy_note(translation->copy, config_find(translation->config, name), "added",
                     arena_format(translation->arena, "set to %s, %s", value, reason));
}

static void add_lines(Translation *translation)
{
    const Identity *identity = translation->copy->identity;

    for (const Split *split = splits; split < splits + lengthof(splits); split++) {
        const ConfigLine *line = config_find(translation->config, split->from);

        if (line != NULL && strtol(line->value, NULL, 0) > split->initial &&
            major_has(translation->new_major, split->feature) &&
            !major_has(translation->old_major, split->feature))
            add_line(translation, split->name, line->value,
                     arena_format(translation->arena, "as %s was", split->from));
    }

    /* The old server may have these by default, or from -o. */
    for (size_t i = 0; i < identity->need_count; i++)
        if (config_find(translation->config, identity->needs[i].name) == NULL)
            add_line(translation, identity->needs[i].name, identity->needs[i].value,
                     IDENTITY_REASON);
}

/* clientcert was a switch.  With the method "cert", the name in the certificate is checked too. */
static void translate_rule(Translation *translation, const ConfigFile *file, Span *line)
{
    bool by_certificate = false;
    Span word;

    for (Span rest = *line; config_tree_next_word(&rest, &word);) {
        bool on = span_is(word, "clientcert=1");

        by_certificate |= span_is(word, "cert");
        if (!on && !span_is(word, "clientcert=0") && !span_is(word, "clientcert=no-verify"))
            continue;
        config_tree_splice(&translation->config->tree, line, word,
                           !on              ? ""
                           : by_certificate ? "clientcert=verify-full"
                                            : "clientcert=verify-ca");
        report_add_change(translation->copy->report,
                          (ChangeReport){"clientcert", on ? "renamed" : "removed", file->target,
                                         (size_t)(line - file->lines.items) + 1,
                                         on ? "now names the check that it makes"
                                            : "left out, which is how it is now turned off"});
        return;
    }
}

bool config_copy_translate(const ConfigCopy *copy, Config *config, Error *error)
{
    Translation translation = {
        .copy = copy,
        .config = config,
        .arena = &config->tree.arena,
        .parameters = {.bindir = copy->new->bindir, .private_directory = copy->private_directory},
        .old_major = datadir_major(copy->old->datadir),
        .new_major = bindir_major(copy->new->bindir)};

    vec_each (line, &config->lines)
        translate_line(&translation, line);
    add_lines(&translation);
    vec_each (file, &config->tree.files)
        if ((*file)->kind == CONFIG_RULES)
            vec_each (line, &(*file)->lines)
                translate_rule(&translation, *file, line);
    parameters_free(&translation.parameters);
    return config_paths_move(config, copy->new->datadir, copy->report, error);
}

/*
 * A default is not compared if its type or unit has changed, since it is then spelled differently
 * even where it means the same.
 */
static bool note_defaults(const ConfigCopy *copy, Config *config, Error *error)
{
    Rows old = {0};
    Rows new = {0};
    bool ok = cluster_query(copy->old, "template1", defaults_query, &old, error) &&
              cluster_query(copy->new, "template1", defaults_query, &new, error);

    for (size_t i = 0; i < old.count; i++) {
        const char *name = rows_text(&old, i, 0);

        for (size_t j = 0; j < new.count; j++)
            if (text_is(name, rows_text(&new, j, 0)) &&
                text_is(rows_text(&old, i, 1), rows_text(&new, j, 1)) &&
                strcasecmp(rows_text(&old, i, 2), rows_text(&new, j, 2)) != 0 &&
                config_find(config, name) == NULL)
                report_add_change(
                    copy->report,
                    (ChangeReport){.parameter = name,
                                   .change = "default",
                                   .detail = arena_format(
                                       &config->tree.arena,
                                       "not set, and its default changes from \"%s\" to \"%s\"",
                                       rows_text(&old, i, 2), rows_text(&new, j, 2))});
    }
    rows_free(&old);
    rows_free(&new);
    return ok;
}

static bool prove(const ConfigCopy *copy, Error *error)
{
    if (trial_start(copy->new, copy->private_directory, error))
        return true;
    error_prefix(error, "the new server does not start with the copied configuration: ");
    return error_hint(
        error,
        "Fix that in the old cluster's files, in a way that both versions take, or install what the new version lacks. Then run this command again.");
}

void config_copy_warn_of_archive(const ConfigCopy *copy, const Config *config)
{
    const ConfigLine *line = config_find(config, "archive_command");
    Arena arena = {0};
    Error warning = {0};

    /* pgBackRest keeps each cluster's WAL apart by itself, and refuses one that it does not know.
     */
    if (line != NULL && strstr(line->value, "pgbackrest") == NULL &&
        text_is(
            datadir_setting(&arena, copy->new->bindir, copy->new->directory, "", "archive_command"),
            line->value) &&
        !text_is(
            datadir_setting(&arena, copy->new->bindir, copy->new->directory, "", "archive_mode"),
            "off")) {
        error_set(&warning, "the new cluster has the old one's archive_command, in \"%s\"",
                  line->file->target);
        error_hint(
            &warning,
            "Point it at an archive of its own, so that the two clusters' WAL files are not mixed. The best time is before the new server starts, which for \"cutover\" means after --check. If you change it later, take a base backup afterwards.");
        report_warn_for_later(copy->report, NULL, &warning);
    }
    error_clear(&warning);
    arena_free(&arena);
}

/* In a configuration directory, these tell the service manager which cluster it belongs to. */
static void keep_own_names(const ConfigCopy *copy, Config *config)
{
    static const char *const names[] = {"cluster_name", "external_pid_file"};
    static const char remark[] = "the new cluster's own";
    Arena *arena = &config->tree.arena;
    const Cluster *new = copy->new;

    config_append(config, "data_directory", new->datadir, remark);
    config_append(config, "hba_file", path_join(arena, new->directory, "pg_hba.conf"), remark);
    config_append(config, "ident_file", path_join(arena, new->directory, "pg_ident.conf"), remark);
    for (size_t i = 0; i < lengthof(names); i++) {
        const ConfigLine *line = config_find(config, names[i]);
        const char *value = datadir_setting(arena, new->bindir, new->directory, "", names[i]);

        if (value == NULL ||
            (line != NULL && (line->file->in_datadir || text_is(line->value, value))))
            continue;
        config_append(config, names[i], value, remark);
        config_copy_note(copy, config_find(config, names[i]), "added",
                         "keeps the value that it has in the new cluster");
    }
}

bool config_copy_write(const ConfigCopy *copy, Config *config, Error *error)
{
    const Cluster *new = copy->new;

    if (text_is(new->directory, new->datadir))
        return config_store(&config->tree, new->datadir, copy->report, error);
    keep_own_names(copy, config);
    return config_store_apart(&config->tree, new->directory, new->datadir, copy->report, error);
}

static void warn_of_unknown_start(const ConfigCopy *copy)
{
    Error warning = {0};

    error_set(&warning, "the options of the old server's command line are not known");
    error_detail(&warning, "Its last start was pg_upgrade's, which has replaced " START_FILE ".");
    error_hint(&warning, "If it had any, such as hba_file, start it in the usual way, stop it, and "
                         "copy the configuration again before the upgrade.");
    report_warn(copy->report, NULL, &warning);
    error_clear(&warning);
}

/*
 * Checking a stopped cluster starts it, which overwrites postmaster.opts.  So the options are saved
 * for the next time that the configuration is copied.
 */
static bool read_start(const ConfigCopy *copy, CommandLine *start, Error *error)
{
    Arena arena = {0};
    const char *old = copy->old->datadir;
    const char *kept = path_join(&arena, copy->new->datadir, KEPT_START);
    unsigned mode = file_mode(copy->new->datadir) & 0750;
    Buf text = {0};
    bool ok = true;

    if (!postmaster_was_upgrading(old) && file_read_in(old, START_FILE, &text))
        ok = file_make_directories(kept, mode, error) &&
             file_replace_in(kept, START_FILE, buf_span(&text), mode & 0640, error);
    else if (postmaster_was_upgrading(old) && !file_exists(kept))
        warn_of_unknown_start(copy);
    command_line_read(start, kept);
    buf_free(&text);
    arena_free(&arena);
    return ok;
}

bool config_copy(const ConfigCopy *copy, Error *error)
{
    Cluster reader = *copy->old;
    CommandLine start = {0};
    Config config = {0};
    bool ok =
        (copy->proven || read_start(copy, &start, error)) &&
        (postmaster_is_running(reader.datadir) || command_line_follow(&start, &reader, error)) &&
        config_read(&config, &reader, reader.datadir, error);

    if (ok)
        config_add_command_line(&config, &start, copy->report);
    ok = ok && config_copy_translate(copy, &config, error) &&
         config_copy_write(copy, &config, error) &&
         (copy->proven || (prove(copy, error) && note_defaults(copy, &config, error)));
    if (ok && !copy->proven)
        config_copy_warn_of_archive(copy, &config);
    config_free(&config);
    command_line_free(&start);
    return ok;
}
