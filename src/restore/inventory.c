#include "restore/inventory.h"

#include "base/copy_text.h"
#include "base/sql.h"
#include "plan/effects.h"

/* Nothing records a dependency on a built-in operator class. */
#define HAS_OWN_CLASS(relation)                                                                    \
    "EXISTS (SELECT FROM pg_depend d WHERE d.classid = c.tableoid AND d.objid = " relation         \
    " AND d.refclassid = 'pg_opclass'::regclass::oid)"

/* Every relation that can be loaded has a row type of its name.  Foreign keys are triggers. */
/* clang-format off */
void inventory_render(bool triggers_disabled, Buf *out)
{
    buf_format(out,
    "SET LOCAL jit = off;"
    "COPY (SELECT FROM pg_event_trigger WHERE evtenabled <> 'D' AND evtevent = 'ddl_command_end') TO STDOUT;"
    "COPY (SELECT n.nspname, t.typname,"
    " CASE WHEN c.relkind = 'r' %s AND c.relchecks = '0'"
    " AND NOT (c.relispartition AND EXISTS (SELECT FROM pg_partitioned_table p"
    "  WHERE p.partexprs IS NOT NULL OR " HAS_OWN_CLASS("p.partrelid") "))"
    " AND NOT EXISTS (SELECT FROM pg_index i WHERE i.indrelid = c.oid"
    "  AND (i.indexprs IS NOT NULL OR i.indpred IS NOT NULL OR " HAS_OWN_CLASS("i.indexrelid") "))"
    " AND NOT EXISTS (SELECT FROM pg_attribute a JOIN pg_type own ON own.oid = a.atttypid"
    "  JOIN pg_type e ON e.oid = CASE WHEN own.typelem = '0' THEN own.oid ELSE own.typelem END"
    "  WHERE a.attrelid = c.oid AND e.oid >= " SQL_FIRST_USER_OID " AND e.typtype <> 'b' AND e.typtype <> 'e')"
    " THEN (SELECT count(*) FROM pg_attribute a"
    "  WHERE a.attrelid = c.oid AND a.attnum > '0' AND NOT a.attisdropped) END"
    " FROM pg_type t JOIN pg_namespace n ON n.oid = t.typnamespace"
    " LEFT JOIN pg_class c ON c.oid = t.typrelid"
    " WHERE t.oid >= " SQL_FIRST_USER_OID " AND t.typtype <> 'b' AND t.typtype <> 'e') TO STDOUT",
    triggers_disabled ? "" : "AND NOT c.relhastriggers");
}
/* clang-format on */

void inventory_add(Inventory *inventory, Span line)
{
    Span schema;
    Span name;
    uint64_t columns;
    Buf key = {0};

    if (!span_split(&line, '\t', &schema) || !span_split(&line, '\t', &name)) {
        inventory->meddled = true;
        return;
    }
    copy_text_decode(&key, schema);
    buf_add_char(&key, '\0');
    copy_text_decode(&key, name);
    *map_slot(&inventory->objects, buf_span(&key)) =
        span_to_uint(line, INT16_MAX, &columns) ? (uint32_t)columns : EFFECTS_NOT_PLAIN;
    buf_free(&key);
}

void inventory_free(Inventory *inventory)
{
    map_free(&inventory->objects);
}
