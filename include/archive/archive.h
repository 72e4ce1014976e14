/* The header and table of contents of a custom-format or directory archive, in memory. */
#ifndef ARCHIVE_ARCHIVE_H
#define ARCHIVE_ARCHIVE_H

#include "base/map.h"

/* Limits of the reader.  PostgreSQL itself accepts no query above 1 GB. */
#define ARCHIVE_MAX_ENTRIES 200000000
#define ARCHIVE_MAX_STRING (1024 * 1024 * 1024)

typedef enum ArchiveSection {
    SECTION_NONE = 1,
    SECTION_PRE_DATA,
    SECTION_DATA,
    SECTION_POST_DATA,
} ArchiveSection;

typedef enum ArchiveCompression {
    COMPRESSION_NONE,
    COMPRESSION_GZIP,
    COMPRESSION_LZ4,
    COMPRESSION_ZSTD,
} ArchiveCompression;

/* Strings are in the archive's encoding and belong to the archive. */
typedef struct ArchiveEntry {
    const char *tag;  /* never NULL */
    const char *desc; /* never NULL */
    const char *defn; /* never NULL; without pg_dump's comments on preserved OIDs */
    const char *drop;
    const char *copy; /* of a group of large objects that is not selected: its list of OIDs */
    const char *schema;
    const char *owner;

    /* NULL leaves the previous entry's choice in force; empty means the default. */
    const char *tablespace;
    const char *tableam;

    /* Dump ids, which may repeat and may name no entry. */
    const uint32_t *dependencies;
    uint32_t dependency_count;

    uint32_t id;
    uint32_t oid;
    uint8_t section;
    char relkind; /* 0 before format 1.16 */
    bool has_data;
    bool inherits_directly; /* from the tables that it depends on, without locking them */
    union {
        uint64_t data_offset;  /* in a custom-format archive; 0 if unknown */
        const char *data_file; /* in a directory, with "has_data"; without a compression's suffix */
    };
} ArchiveEntry;

typedef struct Archive {
    int minor_version; /* of the format 1.x */
    int int_size;
    int offset_size;
    ArchiveCompression compression;
    const char *directory; /* its path; NULL for the custom format */
    const char *database;
    const char *dump_version;

    /* From the ENCODING, STDSTRINGS and SEARCHPATH entries, which are not in "entries". */
    const char *encoding;
    bool standard_strings;
    const char *search_path_sql;

    uint64_t toc_size; /* bytes up to the end of the table of contents */

    VEC(ArchiveEntry) entries; /* the header ends before this member */
    IndexVec by_id;            /* positions in "entries", sorted by dump id */
    Arena strings;
    Map shared_strings;
} Archive;

#define ARCHIVE_NO_ENTRY UINT32_MAX

/* For entries that pg_hoist adds: above every dump id, and every dependency that names no entry. */
#define ARCHIVE_FIRST_OWN_ID ((uint32_t)INT32_MAX + 1)

/* The position of the entry with this dump id, or ARCHIVE_NO_ENTRY. */
uint32_t archive_find(const Archive *archive, uint32_t id);

/* The entry's nth dependency, or NULL if that names no entry. */
const ArchiveEntry *archive_dependency(const Archive *archive, const ArchiveEntry *entry,
                                       uint32_t n);

uint32_t archive_position(const Archive *archive, const ArchiveEntry *entry);

/* The OIDs, one a line, of a BLOB METADATA entry, whose grants and data need them in any case. */
const char *archive_object_list(const ArchiveEntry *group);

/* The first entry of a kind, or NULL. */
const ArchiveEntry *archive_first(const Archive *archive, const char *desc);

/* Appends, for messages, such text as: TABLE "public"."t". */
void archive_describe(const ArchiveEntry *entry, Buf *out);

/* Fills by_id.  Returns a dump id that occurs twice, or 0. */
uint32_t archive_index(Archive *archive);

/* Inserts entries before a position, which moves all entries, and fills by_id again. */
void archive_insert(Archive *archive, size_t position, const ArchiveEntry *entries, size_t count);

/* Puts the entries in this order, which has every position once, and fills by_id again. */
void archive_reorder(Archive *archive, const IndexVec *order);

/* Gives an entry that was read another definition, in the old one's memory if it fits there. */
void archive_redefine(Archive *archive, uint32_t position, Span definition);

/* An archive with the same header and no entries.  It borrows the strings of the header. */
Archive *archive_derive(const Archive *archive) NEVER_NULL;

/* Appends an entry of pg_hoist's own, with a copy of the SQL.  archive_index() must follow. */
ArchiveEntry *archive_add_own(Archive *archive, const char *desc, const char *sql) NEVER_NULL;

void archive_free(Archive *archive);

#endif
