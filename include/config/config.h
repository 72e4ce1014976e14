/* A cluster's whole configuration, as its server reads it. */
#ifndef CONFIG_CONFIG_H
#define CONFIG_CONFIG_H

#include "config/command_line.h"
#include "config/config_tree.h"
#include "report/report.h"

#define CONFIG_AUTOMATIC "postgresql.auto.conf"

/* A line that sets a parameter. */
typedef struct ConfigLine {
    ConfigFile *file;
    size_t number;
    const char *name; /* in lower case */
    const char *value;
} ConfigLine;

typedef struct Config {
    ConfigTree tree; /* its first file is postgresql.conf */
    VEC(ConfigLine) lines;
} Config;

/*
 * Reads the configuration of the cluster in "datadir".  "reader" is that cluster, or another that
 * runs with its files.  Call config_free() either way.
 */
bool config_read(Config *config, const Cluster *reader, const char *datadir,
                 Error *error) MUST_CHECK;

/* Before 12: takes in recovery.conf, whose settings later majors have among the others. */
bool config_add_recovery(Config *config, Error *error) MUST_CHECK;

/*
 * Makes the settings of a command line part of the files, so that they count as they did there.
 * Each line that this writes is added to the report, unless that is NULL.
 */
void config_add_command_line(Config *config, const CommandLine *start, Report *report);

/* The line that has the last word on a parameter, or NULL. */
const ConfigLine *config_find(const Config *config, const char *name);

/* A remark says in the file why pg_hoist has touched the line. */
void config_rewrite(Config *config, ConfigLine *line, const char *name, const char *value,
                    const char *remark);

void config_comment_out(Config *config, ConfigLine *line, const char *remark);

/* At the end of postgresql.conf. */
void config_append(Config *config, const char *name, const char *value, const char *remark);

void config_free(Config *config);

#endif
