#include "config/access_rules.h"

#include <pwd.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "base/path.h"
#include "base/quote.h"

#define OWNER_MAP "cluster_owner"

typedef struct Rule {
    const char *type;
    const char *database;
    const char *user;
    const char *address;
    const char *method;
    const char *options; /* with the lines of its map; may hold a password */
} Rule;

/* A row for each pair of a database and a user.  A line with an error has only NULLs. */
static const char rules_query[] =
    "SELECT coalesce(type, 'host'), coalesce(d, 'all'), coalesce(u, 'all'),"
    " concat_ws(' ', address, netmask), coalesce(auth_method, '(unreadable)'), concat(options,"
    " (SELECT array_agg(ARRAY[sys_name, pg_username] ORDER BY sys_name, pg_username)"
    " FROM pg_ident_file_mappings WHERE 'map=' || map_name = ANY (options)))"
    " FROM pg_hba_file_rules() WITH ORDINALITY r LEFT JOIN unnest(database) d ON true"
    " LEFT JOIN unnest(user_name) u ON true ORDER BY r.ordinality";

/* Both files read a doubled quote as one, as SQL does. */
static void add_name(Buf *out, const char *name)
{
    buf_add_char(out, ' ');
    quote_identifier(out, name);
}

/* These files cannot hold a line break in a name, and take a leading slash for a pattern's. */
static bool can_be_named(const char *name)
{
    return name[0] != '/' && strpbrk(name, "\r\n") == NULL;
}

bool access_rules_admit_owner(const char *datadir, const char *superuser, Error *error)
{
    const struct passwd *account = getpwuid(geteuid());

    if (account == NULL || !can_be_named(account->pw_name) || !can_be_named(superuser))
        return true;

    Arena arena = {0};
    const char *rules_path = path_join(&arena, datadir, "pg_hba.conf");
    const char *maps_path = path_join(&arena, datadir, "pg_ident.conf");
    Buf rules = {0};
    Buf maps = {0};
    bool ok = file_read(maps_path, &maps) || error_file(error, "read file", maps_path);

    buf_add_text(&maps, OWNER_MAP);
    add_name(&maps, account->pw_name);
    add_name(&maps, superuser);
    buf_add_char(&maps, '\n');
    buf_add_text(&rules, "# pg_hoist: only the owner of this directory gets in, as the superuser.\n"
                         "# Add the rules for your clients.\nlocal all");
    add_name(&rules, superuser);
    buf_add_text(&rules, " peer map=" OWNER_MAP "\n");
    ok = ok && file_replace(maps_path, buf_span(&maps), file_mode(maps_path), error) &&
         file_replace(rules_path, buf_span(&rules), file_mode(rules_path), error);
    buf_free(&rules);
    buf_free(&maps);
    arena_free(&arena);
    return ok;
}

static Rule rule_at(const Rows *rules, size_t row)
{
    return (Rule){rows_text(rules, row, 0), rows_text(rules, row, 1), rows_text(rules, row, 2),
                  rows_text(rules, row, 3), rows_text(rules, row, 4), rows_text(rules, row, 5)};
}

static bool has_same_method(Rule a, Rule b)
{
    return text_is(a.method, b.method) && text_is(a.options, b.options);
}

/* Whether the rule is among the first "count". */
static bool is_among(Rule rule, const Rows *rules, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        Rule other = rule_at(rules, i);

        if (text_is(rule.type, other.type) && text_is(rule.database, other.database) &&
            text_is(rule.user, other.user) && text_is(rule.address, other.address) &&
            has_same_method(rule, other))
            return true;
    }
    return false;
}

static bool is_plain_name(const char *name)
{
    return !text_is(name, "all") && !text_is(name, "sameuser") && !text_is(name, "samerole") &&
           !text_is(name, "samegroup") && name[0] != '+' && name[0] != '/';
}

static bool may_be_same(const char *a, const char *b)
{
    return text_is(a, b) || !is_plain_name(a) || !is_plain_name(b);
}

/* Whether one connection may match both.  Addresses are always taken to overlap. */
static bool may_overlap(Rule a, Rule b)
{
    return text_is(a.type, "local") == text_is(b.type, "local") &&
           text_is(a.database, "replication") == text_is(b.database, "replication") &&
           may_be_same(a.database, b.database) && may_be_same(a.user, b.user);
}

/* Of two that may overlap: whether every connection that matches "narrow" matches "wide". */
static bool covers(Rule wide, Rule narrow)
{
    bool is_ipv6 = strchr(narrow.address, ':') != NULL;

    return (text_is(wide.type, narrow.type) || text_is(wide.type, "host")) &&
           (text_is(wide.database, narrow.database) || text_is(wide.database, "all")) &&
           (text_is(wide.user, narrow.user) || text_is(wide.user, "all")) &&
           (text_is(wide.address, narrow.address) || text_is(wide.address, "all") ||
            text_is(wide.address, is_ipv6 ? ":: ::" : "0.0.0.0 0.0.0.0"));
}

/* These differ only in how the same password is sent. */
static bool asks_password(Rule rule)
{
    return text_is(rule.method, "password") || text_is(rule.method, "md5") ||
           text_is(rule.method, "scram-sha-256");
}

static bool is_as_strict(Rule rule, Rule before)
{
    return text_is(before.method, "trust") || has_same_method(before, rule) ||
           (asks_password(before) && asks_password(rule) && text_is(before.options, rule.options));
}

/* The first rule that matches decides, so an old rule that the new file has earlier still holds. */
static bool admits_more(const Rows *old, const Rows *new, size_t row)
{
    Rule rule = rule_at(new, row);

    if (text_is(rule.method, "reject"))
        return false;
    for (size_t i = 0; i < old->count; i++) {
        Rule before = rule_at(old, i);

        if (!may_overlap(before, rule))
            continue;
        if (!is_as_strict(rule, before) && !is_among(before, new, row))
            return true;
        if (covers(before, rule))
            return false;
    }
    return true;
}

static void describe(Rule rule, const char *label, Error *error)
{
    error_detail(error, "%s: %s %s %s %s%s%s", label, rule.type, rule.database, rule.user,
                 rule.address, text_is_empty(rule.address) ? "" : " ", rule.method);
}

static void describe_missing(const Rows *rules, const Rows *others, const char *label, Error *error)
{
    for (size_t i = 0; i < rules->count; i++)
        if (!is_among(rule_at(rules, i), others, others->count))
            describe(rule_at(rules, i), label, error);
}

static bool judge(const Rows *old, const Rows *new, Report *report, Error *error)
{
    Error warning = {0};

    for (size_t i = 0; i < new->count; i++) {
        if (!admits_more(old, new, i))
            continue;
        if (!error_is_set(error))
            error_set(error, "the new cluster's pg_hba.conf may let in clients whom the old one "
                             "keeps out");
        describe(rule_at(new, i), "This rule admits more", error);
    }
    if (error_is_set(error)) {
        describe_missing(old, new, "Only in the old cluster", error);
        return error_hint(error, "Give the new cluster the old one's rules, by hand or with "
                                 "--copy-config. Rules that admit more can follow the cutover.");
    }
    error_set(&warning, "the new cluster keeps its own pg_hba.conf, which has other rules");
    describe_missing(old, new, "Only in the old cluster", &warning);
    describe_missing(new, old, "Only in the new cluster", &warning);
    error_hint(&warning, "See that your clients and standbys will get in, or give --copy-config.");
    if (warning.detail.length > 0)
        report_warn(report, NULL, &warning);
    error_clear(&warning);
    return true;
}

/* The new version reads both clusters' files, so that equal rules are spelled alike. */
bool access_rules_compare(const Cluster *old, const Cluster *new, Report *report, Error *error)
{
    Cluster reader = *new;
    Buf options = {0};
    Rows places = {0};
    Rows old_rules = {0};
    Rows new_rules = {0};
    bool ok = cluster_query(old, "template1",
                            "SELECT name, setting FROM pg_settings"
                            " WHERE name IN ('hba_file', 'ident_file')",
                            &places, error);

    buf_add_text(&options, new->options);
    for (size_t i = 0; i < places.count; i++) {
        buf_format(&options, " -c %s=", rows_text(&places, i, 0));
        quote_shell(&options, rows_text(&places, i, 1));
    }
    reader.options = buf_text(&options);
    ok = ok && cluster_query(&reader, "template1", rules_query, &old_rules, error) &&
         cluster_query(new, "template1", rules_query, &new_rules, error) &&
         judge(&old_rules, &new_rules, report, error);
    buf_free(&options);
    rows_free(&places);
    rows_free(&old_rules);
    rows_free(&new_rules);
    return ok;
}
