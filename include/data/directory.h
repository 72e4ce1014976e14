/* Finds the data of a directory archive: a file for each table, and lists of large objects. */
#ifndef DATA_DIRECTORY_H
#define DATA_DIRECTORY_H

#include "data/blocks.h"

/*
 * Completes every extent.  Adds a loss for each list that cannot be read in full, of which the
 * objects that can be read are still loaded.  Any other file is missed only when it is loaded.
 */
void directory_find_data(Blocks *blocks, Losses *losses);

#endif
