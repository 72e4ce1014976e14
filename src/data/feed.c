#include "data/feed.h"

#include <inttypes.h>
#include <libpq/libpq-fs.h>
#include <stdlib.h>
#include <string.h>

/* Where a table's data stands.  A line that begins with a backslash and a period ends the rows. */
typedef enum LineState {
    LINE_START,
    LINE_BACKSLASH,
    LINE_INSIDE,
    LINE_PAST_END,
} LineState;

struct Feed {
    Supply supply;
    Feeds *feeds;
    Job *job; /* NULL once it has ended */
    unsigned flags;
    Freezes freezes;

    /* The thread owns the unpacker and "next" while "working". */
    uv_work_t work;
    bool working;
    Unpacker unpacker;
    Parcel next;
    bool next_is_full;

    Parcel current;
    size_t portions_given;
    bool ends_entry; /* the portion that was given last did */
    bool committed;

    /* Of the table that is being loaded. */
    size_t tables_copied;
    uint64_t rows_sent;
    LineState line;

    uint32_t open_object; /* the large object that has descriptor 0, or 0 */
};

static void destroy(Feed *feed)
{
    freezes_free(&feed->freezes);
    unpacker_free(&feed->unpacker);
    parcel_free(&feed->next);
    parcel_free(&feed->current);
    free(feed);
}

static void work(uv_work_t *request)
{
    Feed *feed = container_of(request, Feed, work);

    unpacker_fill(&feed->unpacker, &feed->next);
}

static void on_worked(uv_work_t *request, int status)
{
    Feed *feed = container_of(request, Feed, work);
    const Unpacker *unpacker = &feed->unpacker;

    feed->working = false;
    feed->next_is_full = true;
    if (feed->job == NULL) {
        destroy(feed);
        return;
    }
    if ((feed->flags & FEED_ONCE) && feed->feeds->spool != NULL)
        spool_release(feed->feeds->spool, unpacker->items.items[0].position,
                      unpacker->framing.offset);
    pool_resume(feed->feeds->pool, feed->job);
}

static void work_ahead(Feed *feed)
{
    Unpacker *unpacker = &feed->unpacker;

    if (feed->working || feed->next_is_full)
        return;
    vec_each (item, &unpacker->items)
        item->extent = feed->feeds->blocks->extents[item->position];
    if (!unpacker_can_go_on(unpacker))
        return;

    int result = uv_queue_work(feed->feeds->loop, &feed->work, work, on_worked);
    feed->working = result == 0;
    if (result != 0)
        error_set(&unpacker->error, "could not start to read the archive: %s", uv_strerror(result));
}

/* SUPPLY_MORE if "current" has a portion that has not been given. */
static Supplied turn_parcel(Feed *feed, Error *error)
{
    while (feed->portions_given == feed->current.portions.count) {
        work_ahead(feed);
        if (feed->working)
            return SUPPLY_WAIT;
        if (!feed->next_is_full) {
            error_copy(error, &feed->unpacker.error);
            return error_is_set(error)                                 ? SUPPLY_FAILED
                   : feed->unpacker.done == feed->unpacker.items.count ? SUPPLY_END
                                                                       : SUPPLY_WAIT;
        }

        Parcel used = feed->current;
        feed->current = feed->next;
        feed->next = used;
        feed->next_is_full = false;
        feed->portions_given = 0;
        vec_each (loss, &feed->current.losses)
            vec_push(&feed->feeds->losses, *loss);
        feed->current.losses.count = 0;
        vec_each (oid, &feed->current.empty_objects)
            vec_push(&feed->feeds->empty_objects, *oid);
    }
    work_ahead(feed);
    return SUPPLY_MORE;
}

/* In COPY's text format, a newline or a backslash inside a value is escaped. */
static void count_rows(Feed *feed, Span bytes)
{
    const char *end = bytes.start + bytes.length;

    for (const char *at = bytes.start; at < end;) {
        if (feed->line == LINE_START && *at == '\\') {
            feed->line = LINE_BACKSLASH;
            at++;
            continue;
        }
        if (feed->line == LINE_PAST_END || (feed->line == LINE_BACKSLASH && *at == '.')) {
            feed->line = LINE_PAST_END;
            return;
        }

        const char *newline = memchr(at, '\n', (size_t)(end - at));
        feed->line = newline ? LINE_START : LINE_INSIDE;
        feed->rows_sent += newline != NULL;
        at = newline ? newline + 1 : end;
    }
}

static bool check_rows(Supply *supply, uint64_t rows, Error *error)
{
    Feed *feed = container_of(supply, Feed, supply);
    uint32_t position = feed->unpacker.items.items[feed->tables_copied++].position;

    /* The server takes a last line that has no newline. */
    uint64_t sent = feed->rows_sent + (feed->line == LINE_INSIDE);
    Buf object = {0};

    feed->rows_sent = 0;
    feed->line = LINE_START;
    if (rows == sent || (rows < sent && (feed->flags & FEED_MAY_SKIP)))
        return true;
    archive_describe(&feed->feeds->blocks->archive->entries.items[position], &object);
    error_set(error, "%" PRIu64 " rows of %s were sent, but the server took %" PRIu64, sent,
              object.data, rows);
    buf_free(&object);
    return false;
}

static Supplied supply_rows(Supply *supply, Span *bytes, Error *error)
{
    Feed *feed = container_of(supply, Feed, supply);
    Supplied result = feed->ends_entry ? SUPPLY_END : turn_parcel(feed, error);

    feed->ends_entry = false;
    if (result == SUPPLY_MORE) {
        const Portion *portion = &feed->current.portions.items[feed->portions_given++];

        *bytes = (Span){buf_text(&feed->current.bytes) + portion->start, portion->length};
        feed->ends_entry = portion->ends_entry;
        count_rows(feed, *bytes);

        /* Nothing else shows that an uncompressed file is cut short. */
        if (feed->ends_entry && feed->line != LINE_PAST_END && feed->unpacker.directory != NULL) {
            error_set(error, "its file is cut short: the last line is not \"\\.\"");
            return SUPPLY_FAILED;
        }
    }
    return result;
}

static void on_answer(Job *job, Span row)
{
    container_of(job->supply, Feed, supply)->freezes.allowed = true;
}

static Supplied supply_freeze(Supply *supply, Buf *sql, Span *parameter, Error *error)
{
    return freezes_next(&container_of(supply, Feed, supply)->freezes, sql) ? SUPPLY_MORE
                                                                           : SUPPLY_END;
}

static void render_bulk_write(const Parcel *parcel, const char *bytes, Buf *sql)
{
    Buf lists[4] = {{0}};

    vec_each (portion, &parcel->portions) {
        const uint64_t values[] = {portion->oid, portion->position, portion->start + 1,
                                   portion->length};

        for (size_t i = 0; portion->length > 0 && i < lengthof(lists); i++)
            buf_format(&lists[i], "%s%" PRIu64, lists[i].length > 0 ? "," : "", values[i]);
    }
    buf_format(
        sql,
        "SELECT pg_catalog.count(pg_catalog.lo_put(object, place, pg_catalog.substr(%s, start, length)))"
        " FROM ROWS FROM (pg_catalog.unnest('{%s}'::pg_catalog.oid[]), pg_catalog.unnest('{%s}'::bigint[]),"
        " pg_catalog.unnest('{%s}'::integer[]), pg_catalog.unnest('{%s}'::integer[])) v(object, place, start, length)",
        bytes, buf_text(&lists[0]), buf_text(&lists[1]), buf_text(&lists[2]), buf_text(&lists[3]));
    for (size_t i = 0; i < lengthof(lists); i++)
        buf_free(&lists[i]);
}

void feeds_trial(Buf *sql)
{
    render_bulk_write(&(Parcel){0}, "''::pg_catalog.bytea", sql);
}

/* With only the functions that pg_restore calls.  The server hands out the lowest descriptor. */
static void write_portion(Feed *feed, Buf *sql, Span *parameter)
{
    const Portion *portion = &feed->current.portions.items[feed->portions_given];

    if (portion->length > 0 && portion->oid != feed->open_object) {
        if (feed->open_object != 0)
            buf_add_text(sql, "SELECT pg_catalog.lo_close(0);");
        buf_format(sql, "SELECT pg_catalog.lo_open('%" PRIu32 "', %d)", portion->oid, INV_WRITE);
        feed->open_object = portion->oid;
        return;
    }
    buf_add_text(sql, portion->length > 0 ? "SELECT pg_catalog.lowrite(0, $1)" : ";");
    if (portion->length > 0)
        *parameter = (Span){feed->current.bytes.data + portion->start, portion->length};
    feed->portions_given++;
}

/* One query writes a whole parcel, whether that is a thousand objects or a part of one. */
static Supplied supply_objects(Supply *supply, Buf *sql, Span *parameter, Error *error)
{
    Feed *feed = container_of(supply, Feed, supply);
    Supplied result = turn_parcel(feed, error);
    if (result == SUPPLY_END && !feed->committed) {
        feed->committed = true;
        buf_add_text(sql, "COMMIT");
        return SUPPLY_MORE;
    }
    if (result == SUPPLY_MORE && feed->feeds->bulk_objects) {
        render_bulk_write(&feed->current, "$1", sql);
        *parameter = buf_span(&feed->current.bytes);
        feed->portions_given = feed->current.portions.count;
    } else if (result == SUPPLY_MORE) {
        write_portion(feed, sql, parameter);
    }
    return result;
}

static void release(Supply *supply)
{
    Feed *feed = container_of(supply, Feed, supply);

    if (feed->feeds->streaming == feed)
        feed->feeds->streaming = NULL;
    feed->job = NULL;
    if (!feed->working)
        destroy(feed);
}

void feed_attach(Feeds *feeds, Job *job, const IndexVec *positions, Freezes freezes, unsigned flags)
{
    Feed *feed = mem_alloc(1, sizeof(*feed));

    feed->feeds = feeds;
    feed->job = job;
    feed->flags = flags;
    feed->freezes = freezes;
    unpacker_init(&feed->unpacker, feeds->blocks);
    vec_each (position, positions) {
        unpacker_add(&feed->unpacker, feeds->blocks, *position);
        if (!feeds->blocks->extents[*position].complete)
            feeds->streaming = feed;
    }
    if (feed->unpacker.items.items[0].holds_objects) {
        feed->supply.next_query = supply_objects;
    } else {
        feed->supply.copy_data = supply_rows;
        feed->supply.copied = check_rows;
        feed->supply.next_query = supply_freeze;
        job->row = on_answer;
    }
    feed->supply.release = release;
    job->supply = &feed->supply;
    work_ahead(feed);
}

void feeds_wake(Feeds *feeds)
{
    if (feeds->streaming != NULL)
        work_ahead(feeds->streaming);
}
