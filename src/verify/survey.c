#include "verify/survey.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>

#include "base/copy_text.h"
#include "base/lines.h"

#define SIGNATURE "pg_hoist survey"
#define FORMAT 2
#define LAST_LINE "end\n"

bool survey_create(SurveyWriter *writer, const char *path, const char *database,
                   const FactScope *scope, Error *error)
{
    /* Statistics hold values from users' rows. */
    int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);

    writer->path = path;
    writer->file = fd < 0 ? NULL : fdopen(fd, "w");
    if (writer->file == NULL)
        return error_file(error, "create file", path);

    Buf name = {0};
    copy_text_encode(&name, database);
    (void)fprintf(writer->file, SIGNATURE "\t%d\t%d\t%d\t%d\t%d\t%s\n", FORMAT, scope->old_major,
                  scope->new_major, scope->sequence_values, scope->none, buf_text(&name));
    buf_free(&name);
    return true;
}

void survey_add(SurveyWriter *writer, Span row)
{
    (void)fwrite(row.start, 1, row.length, writer->file);
    (void)fputc('\n', writer->file);
}

bool survey_close(SurveyWriter *writer, bool complete, Error *error)
{
    if (writer->file == NULL)
        return true;

    bool ok = !ferror(writer->file) && (!complete || fputs(LAST_LINE, writer->file) != EOF);
    ok = fclose(writer->file) == 0 && ok;
    writer->file = NULL;
    return ok || !complete || error_file(error, "write file", writer->path);
}

static bool parse_header(Survey *survey, const char *line)
{
    Span rest = lines_find(span_of(line), SIGNATURE);
    uint32_t format;
    uint32_t numbers[4];
    Buf name = {0};

    if (!lines_take_number(&rest, &format) || format != FORMAT)
        return false;
    for (size_t i = 0; i < lengthof(numbers); i++)
        if (!lines_take_number(&rest, &numbers[i]))
            return false;
    survey->scope =
        (FactScope){(Major)numbers[0], (Major)numbers[1], numbers[2] != 0, numbers[3] != 0, false};
    copy_text_decode(&name, rest);

    bool ok = name.length > 0 && name.length < sizeof(survey->database);
    if (ok)
        memcpy(survey->database, name.data, name.length);
    buf_free(&name);
    return ok;
}

bool survey_load(Survey *survey, const char *path, Error *error)
{
    FILE *file = fopen(path, "re");
    char *line = NULL;
    size_t capacity = 0;
    bool complete = false;

    *survey = (Survey){.path = path};
    if (file == NULL) {
        error_file(error, "open file", path);
        return error_detail(error, "It is written with the dump, and without it the restore "
                                   "cannot be verified.");
    }

    ssize_t length = getline(&line, &capacity, file);
    bool known = length > 0 && parse_header(survey, line);
    for (off_t offset = length; known && (length = getline(&line, &capacity, file)) > 0;
         offset += length) {
        size_t section = (unsigned char)line[0] % lengthof(survey->sections);

        complete = text_is(line, LAST_LINE);
        if (!complete && survey->sections[section].rows++ == 0)
            survey->sections[section].offset = offset;
        survey->rows++;
    }
    free(line);
    (void)fclose(file);
    if (!known)
        return error_set(error, "file \"%s\" is not a survey in a format that is known", path);
    return complete || error_set(error, "file \"%s\" is incomplete", path);
}

void survey_seek(SurveyCursor *cursor, const Survey *survey, char section)
{
    survey_release(cursor);
    cursor->left = survey->sections[(unsigned char)section].rows;
    if (cursor->left == 0)
        return;
    cursor->file = fopen(survey->path, "re");
    cursor->failed =
        cursor->file == NULL ||
        fseeko(cursor->file, survey->sections[(unsigned char)section].offset, SEEK_SET);
    survey_advance(cursor);
}

void survey_advance(SurveyCursor *cursor)
{
    cursor->row = (Span){0};
    if (cursor->left == 0 || cursor->failed)
        return;
    cursor->left--;

    ssize_t length = getline(&cursor->line, &cursor->capacity, cursor->file);
    cursor->failed = length <= 0;
    if (!cursor->failed)
        cursor->row = (Span){cursor->line, (size_t)length - 1};
}

void survey_release(SurveyCursor *cursor)
{
    if (cursor->file != NULL)
        (void)fclose(cursor->file);
    free(cursor->line);
    *cursor = (SurveyCursor){0};
}
