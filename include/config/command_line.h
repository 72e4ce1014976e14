/* The settings that a server was given on its command line, as postmaster.opts has them. */
#ifndef CONFIG_COMMAND_LINE_H
#define CONFIG_COMMAND_LINE_H

#include "server/cluster_query.h"

typedef struct Assignment {
    const char *name;  /* in lower case */
    const char *value; /* may hold a password */
} Assignment;

typedef struct CommandLine {
    VEC(Assignment) settings; /* each parameter once, with the value that counts */
    Args others;              /* the options that stand for no setting, without their values */
    const char *directory;    /* of -D, or NULL */
    Arena arena;
} CommandLine;

/* Reads the postmaster.opts in that directory.  A missing one reads as empty. */
void command_line_read(CommandLine *line, const char *directory);

/* Whether the parameter says where the data directory or a main configuration file is. */
bool command_line_is_place(const char *name);

/*
 * Changes the options and the directory of a stopped cluster so that it reads the configuration
 * files that this command line led to.  The cluster's own options win.  Fails at a relative path,
 * since the directory in which the server was started is not recorded.  The cluster then borrows
 * from "line".
 */
bool command_line_follow(CommandLine *line, Cluster *cluster, Error *error) MUST_CHECK;

void command_line_free(CommandLine *line);

#endif
