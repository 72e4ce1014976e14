/* Finds why a server or a client failed in what it has logged. */
#ifndef IO_SERVER_LOG_H
#define IO_SERVER_LOG_H

#include "base/error.h"

/* The first line with an error, from the word that says so; "start" is NULL if there is none. */
Span server_log_complaint(Span log);

/* If there is such a line, sets the error to it, with the lines around it as the detail. */
void server_log_explain(Span log, Error *error);

/* Appends a colon and the sentence with which pg_upgrade's own output, a whole string, ends it. */
void server_log_add_upgrade_complaint(Span log, Buf *message);

#endif
