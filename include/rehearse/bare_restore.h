/*
 * Restores a rehearsal's copy without pg_upgrade, after that has given up before its restores.  The
 * rehearsal has failed by then, and this only lists the objects that would fail next.
 */
#ifndef REHEARSE_BARE_RESTORE_H
#define REHEARSE_BARE_RESTORE_H

#include "copy/catalog_copy.h"
#include "rehearse/scratch.h"
#include "report/report.h"

/* Both servers must be stopped, and are stopped again.  The failures go to the report. */
bool bare_restore_run(const CatalogCopy *copy, Scratch *scratch, const Settings *settings,
                      Report *report, Error *error) MUST_CHECK;

#endif
