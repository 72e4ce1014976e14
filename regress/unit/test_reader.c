#include "support.h"

#include <stdio.h>

#include "base/file.h"

static Archive *sample(int minor_version)
{
    Archive *archive = toc_new();
    uint32_t id = toc_add(archive, "TABLE", "public", "t \"\xff\n", "CREATE TABLE t ();");
    ArchiveEntry *entry = toc_entry(archive, id);

    archive->minor_version = minor_version;
    archive->compression = COMPRESSION_GZIP;
    entry->oid = UINT32_MAX;
    entry->drop = "DROP TABLE t;";
    entry->owner = "alice";
    entry->tablespace = "";
    entry->tableam = "heap";
    entry->relkind = minor_version >= 16 ? 'r' : 0;
    toc_depend(archive, id, 77);
    toc_depend(archive, id, 77);

    entry = toc_entry(archive, toc_add(archive, "TABLE DATA", NULL, "t", "%s", ""));
    entry->section = SECTION_DATA;
    entry->copy = "COPY t FROM stdin;";
    entry->has_data = true;
    entry->data_offset = 0xfedcba98;

    toc_add(archive, "ENCODING", NULL, "ENCODING", "SET client_encoding = 'LATIN1';\n");
    toc_add(archive, "STDSTRINGS", NULL, "STDSTRINGS", "SET standard_conforming_strings = 'on';");
    toc_add(archive, "SEARCHPATH", NULL, "SEARCHPATH", "SELECT 1;");
    return archive;
}

static Image sample_image(int minor_version)
{
    Archive *archive = sample(minor_version);
    Image image = image_write(archive);

    archive_free(archive);
    return image;
}

static ArchiveReader read_in_pieces(Span bytes, size_t size)
{
    ArchiveReader reader = {0};

    for (size_t at = 0; at < bytes.length; at += size)
        reader_feed(&reader, bytes.start + at, MIN_OF(size, bytes.length - at));
    reader_finish(&reader);
    return reader;
}

static void assert_same_entry(const ArchiveEntry *a, const ArchiveEntry *b)
{
    assert_string_equal(a->tag, b->tag);
    assert_string_equal(a->desc, b->desc);
    assert_string_equal(a->defn, b->defn);
    assert_true(text_is(a->drop, b->drop) && text_is(a->copy, b->copy));
    assert_true(text_is(a->schema, b->schema) && text_is(a->owner, b->owner));
    assert_true(text_is(a->tablespace, b->tablespace) && text_is(a->tableam, b->tableam));
    assert_true(a->id == b->id && a->oid == b->oid);
    assert_true(a->section == b->section && a->relkind == b->relkind);
    assert_true(a->has_data == b->has_data && a->data_offset == b->data_offset);
    assert_int_equal(a->dependency_count, b->dependency_count);
    for (uint32_t i = 0; i < a->dependency_count; i++)
        assert_int_equal(a->dependencies[i], b->dependencies[i]);
}

static void assert_refused(Span bytes, ReadStatus status, const char *cause, size_t offset)
{
    char *expected = mem_format("%s at byte %zu", cause, offset);
    const size_t sizes[] = {1, 7, bytes.length};

    for (size_t i = 0; i < lengthof(sizes); i++) {
        ArchiveReader reader = read_in_pieces(bytes, sizes[i]);

        assert_string_equal(buf_text(&reader.error.message), expected);
        assert_int_equal(reader.status, status);
        reader_free(&reader);
    }
    free(expected);
}

static void assert_round_trip(const Archive *written)
{
    Image image = image_write(written);

    for (size_t size = 1; size <= image.bytes.length; size++) {
        ArchiveReader reader = read_in_pieces(buf_span(&image.bytes), size);

        assert_int_equal(reader.status, READ_DONE);

        Archive *read = reader_take(&reader);
        reader_free(&reader);
        assert_int_equal(read->minor_version, written->minor_version);
        assert_int_equal(read->compression, COMPRESSION_GZIP);
        assert_int_equal(read->toc_size, image.bytes.length);
        assert_string_equal(read->database, "app");
        assert_string_equal(read->dump_version, "18.1");
        assert_string_equal(read->encoding, "LATIN1");
        assert_string_equal(read->search_path_sql, "SELECT 1;");
        assert_true(read->standard_strings);
        assert_int_equal(read->entries.count, 2);
        for (size_t i = 0; i < 2; i++)
            assert_same_entry(&read->entries.items[i], &written->entries.items[i]);
        assert_int_equal(archive_find(read, 2), 1);
        assert_int_equal(archive_find(read, 77), ARCHIVE_NO_ENTRY);
        archive_free(read);
    }
    image_free(&image);
}

static void every_version_reads_in_pieces_of_every_size(void **state)
{
    for (int minor = 14; minor <= 16; minor++) {
        Archive *archive = sample(minor);

        assert_round_trip(archive);
        archive->int_size = 8;
        archive->offset_size = 4;
        assert_round_trip(archive);
        archive_free(archive);
    }
}

static void every_truncation_names_its_offset(void **state)
{
    for (int minor = 14; minor <= 16; minor++) {
        Image image = sample_image(minor);

        for (size_t length = 0; length < image.bytes.length; length++)
            assert_refused((Span){image.bytes.data, length}, READ_DAMAGED,
                           length ? "the archive is cut short: it ends"
                                  : "the archive is empty: it ends",
                           length);
        image_free(&image);
    }
}

static void a_wrong_value_names_its_cause_and_field(void **state)
{
    /* An integer is a sign and four bytes, the lowest first; a string's text follows one. */
    static const struct {
        const char *field;
        size_t at;
        char value;
        ReadStatus status;
        const char *cause;
    } cases[] = {
        {"magic", 4, 'X', READ_UNSUPPORTED, "not a custom-format archive: no \"PGDMP\" signature"},
        {"major", 0, 2, READ_UNSUPPORTED, "unsupported archive version 2.16"},
        {"major", 1, 13, READ_UNSUPPORTED, "unsupported archive version 1.13"},
        {"major", 1, 17, READ_UNSUPPORTED, "unsupported archive version 1.17"},
        {"format", 0, 3, READ_UNSUPPORTED, "the format code of another kind of archive"},
        {"compression", 0, 4, READ_UNSUPPORTED, "unknown compression method"},
        {"int size", 0, 0, READ_DAMAGED, "invalid integer size"},
        {"int size", 0, 9, READ_DAMAGED, "invalid integer size"},
        {"offset size", 0, 9, READ_DAMAGED, "invalid offset size"},
        {"time", 0, 2, READ_DAMAGED, "invalid creation time"},
        {"count", 0, 1, READ_DAMAGED, "invalid number of entries"},
        {"count", 4, 0x7f, READ_DAMAGED, "invalid number of entries"},
        {"id", 1, 0, READ_DAMAGED, "invalid dump id"},
        {"has data", 1, 2, READ_DAMAGED, "invalid data flag"},
        {"catalog", 5, 'x', READ_DAMAGED, "invalid catalog OID"},
        {"oid", 5, '5', READ_DAMAGED, "invalid OID"},
        {"section", 1, 5, READ_DAMAGED, "invalid section"},
        {"defn", 0, 1, READ_DAMAGED, "invalid string length"},
        {"defn", 4, 0x41, READ_DAMAGED, "invalid string length"},
        {"defn", 8, 0, READ_DAMAGED, "zero byte in the string"},
        {"relkind", 2, 1, READ_DAMAGED, "invalid relation kind"},
        {"dependency", 5, '-', READ_DAMAGED, "invalid dependency"},
        {"offset flag", 0, 0, READ_DAMAGED, "invalid data offset flag"},
        {"offset flag", 0, 4, READ_DAMAGED, "invalid data offset flag"},
    };

    for (size_t i = 0; i < lengthof(cases); i++) {
        Image image = sample_image(16);
        size_t offset = image_offset(&image, cases[i].field);

        image.bytes.data[offset + cases[i].at] = cases[i].value;
        assert_refused(buf_span(&image.bytes), cases[i].status, cases[i].cause, offset);
        image_free(&image);
    }
}

static void damage_to_any_field_is_found_there(void **state)
{
    for (int minor = 14; minor <= 16; minor++) {
        Image image = sample_image(minor);

        vec_each (field, &image.fields) {
            char *byte = image.bytes.data + field->offset;
            char saved = *byte;
            char place[40];

            if (text_is(field->name, "revision") || text_is(field->name, "minor"))
                continue;
            *byte = 0x55;

            ArchiveReader reader = read_in_pieces(buf_span(&image.bytes), 11);
            const char *found = strstr(buf_text(&reader.error.message), " at byte ");
            (void)snprintf(place, sizeof(place), " at byte %zu", field->offset);
            assert_non_null(found);
            assert_string_equal(found, place);
            reader_free(&reader);
            *byte = saved;
        }
        image_free(&image);
    }
}

/* Frees the archive.  Without a field, the offset is that of the end. */
static void assert_archive_refused(Archive *archive, const char *cause, const char *field)
{
    Image image = image_write(archive);

    assert_refused(buf_span(&image.bytes), READ_DAMAGED, cause,
                   field ? image_offset(&image, field) : image.bytes.length);
    image_free(&image);
    archive_free(archive);
}

static void senseless_entries_are_refused(void **state)
{
    Archive *archive = sample(16);

    toc_entry(archive, 1)->tag = NULL;
    assert_archive_refused(archive, "missing name or kind of an entry", "tag");
    archive = sample(16);
    toc_entry(archive, 1)->desc = "ENCODING";
    assert_archive_refused(archive, "invalid ENCODING entry", "id");
    archive = sample(16);
    toc_entry(archive, 1)->desc = "STDSTRINGS";
    assert_archive_refused(archive, "invalid STDSTRINGS entry", "id");
    archive = sample(16);
    toc_entry(archive, 2)->id = 1;
    assert_archive_refused(archive, "dump id 1 occurs twice in the entries that end", NULL);
}

/* Address space, since memory that is allocated and never touched is not resident. */
static size_t mapped_pages(void)
{
    Buf text = {0};

    assert_true(file_read("/proc/self/statm", &text));

    size_t pages = strtoul(buf_text(&text), NULL, 10);
    buf_free(&text);
    return pages;
}

static void huge_claims_allocate_nothing(void **state)
{
    static const struct {
        const char *field;
        char top_byte;
    } cases[] = {{"database", 0x3f}, {"count", 0x0b}, {"defn", 0x3f}, {"dependency", 0x3f}};

    for (size_t i = 0; i < lengthof(cases); i++) {
        Image image = sample_image(16);
        ArchiveReader reader = {0};
        size_t before = mapped_pages();

        image.bytes.data[image_offset(&image, cases[i].field) + 4] = cases[i].top_byte;
        assert_int_equal(reader_feed(&reader, image.bytes.data, image.bytes.length), READ_MORE);
        assert_true(mapped_pages() < before + 2000);
        assert_int_equal(reader_finish(&reader), READ_DAMAGED);
        reader_free(&reader);
        image_free(&image);
    }
}

static void data_after_the_contents_is_left_pending(void **state)
{
    Image image = sample_image(16);
    ArchiveReader reader = {0};

    buf_add_text(&image.bytes, "data");
    assert_int_equal(reader_feed(&reader, image.bytes.data, image.bytes.length), READ_DONE);
    assert_int_equal(reader_feed(&reader, "more", 4), READ_DONE);
    assert_string_equal(buf_text(&reader.pending), "data");
    reader_free(&reader);
    image_free(&image);
}

static void an_unreadable_file_gives_the_cause(void **state)
{
    ArchiveReader reader = {0};

    assert_int_equal(reader_read_file(&reader, "."), READ_DAMAGED);
    assert_non_null(strstr(buf_text(&reader.error.message), "directory"));
    reader_free(&reader);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_version_reads_in_pieces_of_every_size),
        cmocka_unit_test(every_truncation_names_its_offset),
        cmocka_unit_test(a_wrong_value_names_its_cause_and_field),
        cmocka_unit_test(damage_to_any_field_is_found_there),
        cmocka_unit_test(senseless_entries_are_refused),
        cmocka_unit_test(huge_claims_allocate_nothing),
        cmocka_unit_test(data_after_the_contents_is_left_pending),
        cmocka_unit_test(an_unreadable_file_gives_the_cause),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
