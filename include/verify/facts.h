/*
 * What the data files rely on, as queries that give the same rows on the old server and on a
 * correctly restored new one.  Whatever may rightly differ between majors is left out here.
 */
#ifndef VERIFY_FACTS_H
#define VERIFY_FACTS_H

#include "base/buf.h"
#include "base/major.h"

typedef enum Comparison {
    COMPARE_EQUAL,
    COMPARE_SUBSET,    /* the new cluster may have more rows */
    COMPARE_INVARIANT, /* asked of the new cluster alone, where it must give no row */
} Comparison;

/* The same scope must be used on both servers. */
typedef struct FactScope {
    Major old_major;
    Major new_major;
    bool sequence_values; /* --swap moves the sequences' files and restores no value */
    bool none;            /* they could not be read, which --verify=warn allows */
    bool restored;        /* the one difference: this is the new server, whose tables are empty */
} FactScope;

/* A row is the tag, a key, the object's name, and then the fields; in the order of the keys. */
typedef struct FactClass {
    char tag;
    Comparison comparison;
    const char *noun;
    const char *fields; /* their names, separated by commas */
    void (*query)(const FactScope *scope, Buf *out);
} FactClass;

#define FACTS_OF_COLUMNS 'a'
#define FACTS_OF_VIEW_COLUMNS 'm'
#define FACTS_OF_LARGE_OBJECTS 'l'
#define FACTS_OF_RELATIONS 'r'
#define FACTS_OF_SEQUENCES 's'

extern const FactClass fact_classes[];
extern const size_t fact_class_count;

/* Appends the COPY statement for one class, which needs session_for_facts(). */
void facts_query(const FactClass *class, const FactScope *scope, Buf *out);

/* A query for the OIDs of the relations that pg_dump dumps in an upgrade. */
extern const char facts_dumped_relations[];

#endif
