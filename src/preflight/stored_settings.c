#include "preflight/stored_settings.h"

#include "base/sql.h"
#include "cluster/bindir.h"

enum {
    KIND,
    NAME,
    TARGET,
    PARAMETER,
    VALUE
};

/*
 * Only a value that is not free text is judged, since text may be a secret.  "role" comes with its
 * value if it takes the superuser's rights from the restore, and the superuser's own does not win.
 */
#define PARAMETER_OF(item) "split_part(" item ", '=', 1)"
#define VALUE_OF(item) "substr(" item ", strpos(" item ", '=') + 1)"
#define IS_PLAIN(item)                                                                             \
    PARAMETER_OF(item) " IN (SELECT name FROM pg_settings WHERE vartype <> 'string')"

/* pg_dumpall leaves out what is set for all roles in all databases. */
/* clang-format off */
const char stored_settings_of_cluster[] =
    "SELECT CASE setrole WHEN 0 THEN 'database' ELSE 'role' END,"
    " CASE setrole WHEN 0 THEN quote_ident(datname)"
    " ELSE concat(quote_ident(rolname), ' in database ' || quote_ident(datname)) END,"
    " CASE setrole WHEN 0 THEN 'DATABASE ' || quote_ident(datname)"
    " ELSE concat('ROLE ', quote_ident(rolname), ' IN DATABASE ' || quote_ident(datname)) END, "
    PARAMETER_OF("item") ", CASE WHEN " IS_PLAIN("item") " OR item ~ '^role=' AND setrole IN (0, 10)"
    " AND " VALUE_OF("item") " IN (SELECT concat(rolname) FROM pg_roles WHERE NOT rolsuper)"
    " AND NOT EXISTS (SELECT 1 FROM pg_db_role_setting o, unnest(o.setconfig) other WHERE s.setrole = 0"
    " AND o.setrole = 10 AND o.setdatabase IN (0, s.setdatabase) AND other ~ '^role=')"
    " THEN " VALUE_OF("item") " END"
    " FROM (SELECT setrole, setdatabase, unnest(setconfig) AS item FROM pg_db_role_setting) s"
    " LEFT JOIN pg_roles r ON r.oid = setrole LEFT JOIN pg_database d ON d.oid = setdatabase"
    " WHERE coalesce(datallowconn, setrole <> 0) AND item !~ '^search_path=' ORDER BY 1, 2, 4";

const char stored_settings_of_functions[] =
    "SELECT 'function'::text, concat(id::regprocedure),"
    " concat(CASE " SQL_FIELD("p", "prokind") " WHEN 'p' THEN 'PROCEDURE ' ELSE 'FUNCTION ' END, id::regprocedure), "
    PARAMETER_OF("item") ", CASE WHEN " IS_PLAIN("item") " THEN " VALUE_OF("item") " END"
    " FROM (SELECT oid AS id, unnest(proconfig) AS item FROM pg_proc WHERE oid >= " SQL_FIRST_USER_OID ") s"
    " JOIN pg_proc p ON p.oid = id WHERE item !~ '^search_path='";
/* clang-format on */

bool stored_settings_judge(Parameters *old, Parameters *new, const Rows *rows, size_t row,
                           size_t first, Error *error)
{
    const char *kind = rows_text(rows, row, first + KIND);
    const char *name = rows_text(rows, row, first + NAME);
    const char *parameter = rows_text(rows, row, first + PARAMETER);
    const char *value = rows_text(rows, row, first + VALUE);
    const char *successor = NULL;
    bool is_role = text_is(parameter, "role");

    if (is_role && !text_is_empty(value)) {
        error_set(error, "%s %s has the setting role = %s, and the upgrade needs a superuser there",
                  kind, name, value);
    } else if (!is_role && !parameters_exists(new, parameter)) {
        successor = parameters_successor(new, parameter);
        error_set(error, "%s %s sets %s, which PostgreSQL %s does not have", kind, name, parameter,
                  major_name(bindir_major(new->bindir)).text);
    } else if (!is_role && !text_is_empty(value) && !parameters_takes(new, parameter, value) &&
               parameters_takes(old, parameter, value)) {
        error_set(error, "%s %s sets %s = %s, which PostgreSQL %s refuses", kind, name, parameter,
                  value, major_name(bindir_major(new->bindir)).text);
    } else {
        return true;
    }
    error_hint(error, "In the old cluster, run: ALTER %s RESET %s;",
               rows_text(rows, row, first + TARGET), parameter);
    if (is_role || successor != NULL)
        error_hint(error, "After the upgrade, set %s again.", is_role ? "it" : successor);
    return false;
}
