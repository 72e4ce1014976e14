/* Brings a standby's own data files into the data directory that a kit has made. */
#ifndef KIT_TAKEOVER_H
#define KIT_TAKEOVER_H

#include "kit/reader.h"

/* By hard links, or else by copies.  The old files are not changed. */
bool takeover_run(const KitReader *kit, const char *old_datadir, const char *datadir,
                  bool link_files, Error *error) MUST_CHECK;

#endif
