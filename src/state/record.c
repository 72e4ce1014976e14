#include "state/record.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>
#include <zlib.h>

#include "base/file.h"
#include "base/lines.h"
#include "base/path.h"
#include "cluster/control.h"
#include "cluster/sync.h"
#include "server/postmaster.h"

#define FIRST_LINE "pg_hoist record\t2"
#define FIRST_LINE_WITHOUT_CHECKSUM "pg_hoist record\t1"
#define CHECKSUM_KEY "checksum\t"
#define CONCLUDED "concluded\n"

/* A control file begins with the system identifier. */
#define SYSTEM_DIGITS 16

static const char *const steps[] = {"none", "begun", "accepted", "restored", "upgraded"};
static const char *const transfers[] = {[TRANSFER_COPY] = "copy",
                                        [TRANSFER_COPY_RANGE] = "copy-file-range",
                                        [TRANSFER_CLONE] = "clone",
                                        [TRANSFER_LINK] = "link",
                                        [TRANSFER_SWAP] = "swap"};

static const struct {
    const char *key;
    size_t offset;
} texts[] = {{"new_datadir", offsetof(Record, new_datadir)},
             {"old_datadir", offsetof(Record, old_datadir)},
             {"old_system", offsetof(Record, old_system)},
             {"mark", offsetof(Record, mark)},
             {"old_start", offsetof(Record, old_start)},
             {"slots", offsetof(Record, slots)},
             {"kept", offsetof(Record, kept)},
             {"script", offsetof(Record, script)},
             {"kit_file", offsetof(Record, kit_file)},
             {"kit", offsetof(Record, kit)},
             {"old_control", offsetof(Record, old_control)},
             {"new_control", offsetof(Record, new_control)}};

static const char **text_of(Record *record, size_t i)
{
    return (const char **)(void *)((char *)record + texts[i].offset);
}

const char *record_step_name(RecordStep step)
{
    return steps[step];
}

/* The zeroes that pad the control file are left out. */
const char *record_control(Arena *arena, const char *datadir, const char *name)
{
    Buf bytes = {0};
    Buf digits = {0};
    bool ok = file_read_in(datadir, name, &bytes) && bytes.length > SYSTEM_DIGITS;

    while (bytes.length > SYSTEM_DIGITS && bytes.data[bytes.length - 1] == '\0')
        bytes.length--;
    for (size_t i = 0; i < bytes.length; i++)
        buf_format(&digits, "%02x", (unsigned char)bytes.data[i]);

    const char *result = ok ? arena_strdup(arena, digits.data) : NULL;
    buf_free(&bytes);
    buf_free(&digits);
    return result;
}

bool record_is_of_system(const Record *record, const char *control)
{
    return record->old_system != NULL && text_starts_with(control, record->old_system);
}

void record_prepare(Record *record, const char *old_datadir, Transfer transfer, Arena *arena)
{
    const char *control = record_control(arena, old_datadir, CONTROL_FILE);
    Buf start = {0};

    *record = (Record){.transfer = transfer,
                       .script = path_absolute(arena, "delete_old_cluster.sh"),
                       .old_datadir = path_resolve(arena, old_datadir),
                       .old_system = control ? arena_strndup(arena, control, SYSTEM_DIGITS) : NULL,
                       .mark = arena_format(arena, "pg_hoist.run=%lld.%ld.", (long long)time(NULL),
                                            (long)getpid())};
    if (file_read_in(old_datadir, "postmaster.opts", &start) &&
        strstr(buf_text(&start), " \"-b\"") == NULL)
        record->old_start = arena_strdup(arena, buf_text(&start));
    buf_free(&start);
}

/* The last two lines of a record that begins with this text. */
static const char *ending_of(Span text, Arena *arena)
{
    return arena_format(arena, CHECKSUM_KEY "%lu\nend\n",
                        crc32_z(0, (const Bytef *)text.start, text.length));
}

bool record_write(Record *record, RecordStep step, const char *old_datadir, const char *new_datadir,
                  Arena *arena, Error *error)
{
    const char *path = path_join(arena, new_datadir, RECORD_FILE);
    bool unfinished = file_exists_in(new_datadir, CONTROL_FILE_UNFINISHED);
    struct stat previous;
    Buf text = {0};

    /* pg_upgrade's last start has fsync off, and comes after its sync and the previous step. */
    if (step == RECORD_UPGRADED && !unfinished &&
        !sync_server_writes(new_datadir, stat(path, &previous) == 0 ? previous.st_mtime : 0, error))
        return false;
    /* Until the upgrade has finished, this file is the proof that the cluster has never run. */
    const char *options = path_join(arena, new_datadir, "postmaster.opts");
    if (file_exists(options) && !file_sync(options, error))
        return false;
    record->new_datadir = path_resolve(arena, new_datadir);
    if (step == RECORD_RESTORED)
        record->old_control = record_control(arena, old_datadir, CONTROL_FILE);
    if (step == RECORD_UPGRADED)
        record->new_control =
            record_control(arena, new_datadir, unfinished ? CONTROL_FILE_UNFINISHED : CONTROL_FILE);
    buf_format(&text, FIRST_LINE "\nstep\t%s\ntransfer\t%s\nstandby\t%s\npaused\t%s\n", steps[step],
               transfers[record->transfer], record->standby ? "yes" : "no",
               record->paused ? "yes" : "no");
    for (size_t i = 0; i < lengthof(texts); i++)
        lines_add(&text, texts[i].key, *text_of(record, i));
    buf_add_text(&text, ending_of(buf_span(&text), arena));

    /* pg_basebackup must be able to read it where the cluster allows its group in. */
    bool ok = file_replace_durably(path, buf_span(&text), file_mode(new_datadir) & 0640, error);
    if (ok)
        record->step = step;
    buf_free(&text);
    return ok;
}

void record_conclude(const char *new_datadir, Arena *arena)
{
    file_append(path_join(arena, new_datadir, RECORD_FILE), span_of(CONCLUDED));
}

static size_t position_of(Span word, const char *const *list, size_t count)
{
    size_t position = 0;

    while (position < count && !span_is(word, list[position]))
        position++;
    return position;
}

static bool read_lines(Record *record, Span lines, Arena *arena)
{
    size_t step = position_of(lines_find(lines, "step"), steps, lengthof(steps));
    size_t transfer = position_of(lines_find(lines, "transfer"), transfers, lengthof(transfers));

    for (size_t i = 0; i < lengthof(texts); i++)
        *text_of(record, i) = lines_text(arena, lines, texts[i].key);
    record->standby = span_is(lines_find(lines, "standby"), "yes");
    record->paused = span_is(lines_find(lines, "paused"), "yes");
    record->step = (RecordStep)step;
    record->transfer = (Transfer)transfer;
    return step < lengthof(steps) && transfer < lengthof(transfers) && record->mark != NULL;
}

/* A checksum counts in format 1 too, since the damage may have hit the number of the format. */
static bool has_right_checksum(const Buf *text, bool required, Arena *arena)
{
    const char *start = buf_text(text);
    const char *line = strstr(start, "\n" CHECKSUM_KEY);

    if (line == NULL)
        return !required;
    line++;
    return text_starts_with(line, ending_of((Span){start, (size_t)(line - start)}, arena));
}

bool record_read(Record *record, const char *new_datadir, Arena *arena, Error *error)
{
    const char *path = path_join(arena, new_datadir, RECORD_FILE);
    Buf text = {0};

    *record = (Record){0};
    if (!file_read(path, &text))
        return errno == ENOENT || errno == ENOTDIR || error_file(error, "read file", path);

    Span lines = buf_span(&text);
    Span after_end = span_after(lines, "\nend\n");
    bool is_current = lines_begin(&lines, FIRST_LINE);
    bool known = is_current || lines_begin(&lines, FIRST_LINE_WITHOUT_CHECKSUM);
    bool altered = known && !has_right_checksum(&text, is_current, arena);

    lines.length -= after_end.length;

    bool ok = known && !altered && after_end.start != NULL && read_lines(record, lines, arena);
    record->concluded = span_is(after_end, CONCLUDED);
    buf_free(&text);
    if (ok)
        return true;
    *record = (Record){0};
    if (altered)
        return error_set(error, "file \"%s\" is damaged: its checksum is wrong or missing", path);
    return error_set(error, "file \"%s\" is damaged, or was written by a later pg_hoist", path);
}

/* The option "-b" would prove nothing, since any later pg_upgrade starts the server with it too. */
bool record_has_last_start(const Record *record, const char *new_datadir)
{
    return postmaster_has_option(new_datadir, record->mark);
}
