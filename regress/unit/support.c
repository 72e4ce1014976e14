#include "support.h"

#include <stdio.h>

static void mark(Image *image, const char *name)
{
    vec_push(&image->fields, ((Field){name, image->bytes.length}));
}

static void put_byte(Image *image, const char *name, int value)
{
    mark(image, name);
    buf_add_char(&image->bytes, (char)value);
}

static void put_magnitude(Image *image, uint64_t value, int size)
{
    for (int i = 0; i < size; i++, value >>= 8)
        buf_add_char(&image->bytes, (char)(value & 0xff));
}

static void put_int(Image *image, const char *name, int64_t value)
{
    put_byte(image, name, value < 0);
    put_magnitude(image, (uint64_t)llabs(value), image->int_size);
}

static void put_string(Image *image, const char *name, const char *text)
{
    put_int(image, name, text ? (int64_t)strlen(text) : -1);
    buf_add_text(&image->bytes, text ? text : "");
}

static void put_number(Image *image, const char *name, uint32_t value)
{
    char text[16];

    (void)snprintf(text, sizeof(text), "%u", value);
    put_string(image, name, text);
}

static void put_entry(Image *image, const Archive *archive, const ArchiveEntry *entry)
{
    put_int(image, "id", entry->id);
    put_int(image, "has data", entry->has_data);
    put_number(image, "catalog", 1259);
    put_number(image, "oid", entry->oid);
    put_string(image, "tag", entry->tag);
    put_string(image, "desc", entry->desc);
    put_int(image, "section", entry->section);
    put_string(image, "defn", entry->defn);
    put_string(image, "drop", entry->drop);
    put_string(image, "copy", entry->copy);
    put_string(image, "schema", entry->schema);
    put_string(image, "tablespace", entry->tablespace);
    put_string(image, "tableam", entry->tableam);
    if (archive->minor_version >= 16)
        put_int(image, "relkind", entry->relkind);
    put_string(image, "owner", entry->owner);
    put_string(image, "with oids", "false");
    for (uint32_t i = 0; i < entry->dependency_count; i++)
        put_number(image, "dependency", entry->dependencies[i]);
    put_string(image, "end of dependencies", NULL);
    put_byte(image, "offset flag", !entry->has_data ? 3 : entry->data_offset ? 2 : 1);
    put_magnitude(image, entry->data_offset, archive->offset_size);
}

Image image_write(const Archive *archive)
{
    Image image = {.int_size = archive->int_size};

    mark(&image, "magic");
    buf_add_text(&image.bytes, "PGDMP");
    put_byte(&image, "major", 1);
    put_byte(&image, "minor", archive->minor_version);
    put_byte(&image, "revision", 0);
    put_byte(&image, "int size", archive->int_size);
    put_byte(&image, "offset size", archive->offset_size);
    put_byte(&image, "format", 1);
    if (archive->minor_version >= 15)
        put_byte(&image, "compression", (int)archive->compression);
    else
        put_int(&image, "compression", archive->compression == COMPRESSION_NONE ? 0 : -1);
    for (int i = 0; i < 7; i++)
        put_int(&image, "time", 1);
    put_string(&image, "database", "app");
    put_string(&image, "server version", "15.1");
    put_string(&image, "dump version", "18.1");
    put_int(&image, "count", (int64_t)archive->entries.count);
    vec_each (entry, &archive->entries)
        put_entry(&image, archive, entry);
    return image;
}

size_t image_offset(const Image *image, const char *name)
{
    vec_each (field, &image->fields)
        if (text_is(field->name, name))
            return field->offset;
    fail_msg("no field is called %s", name);
    return 0;
}

void image_free(Image *image)
{
    buf_free(&image->bytes);
    free(image->fields.items);
}

Archive *toc_new(void)
{
    Archive *archive = mem_alloc(1, sizeof(*archive));

    *archive = (Archive){.minor_version = 16,
                         .int_size = 4,
                         .offset_size = 8,
                         .encoding = "UTF8",
                         .standard_strings = true};
    return archive;
}

uint32_t toc_add(Archive *archive, const char *desc, const char *schema, const char *tag,
                 const char *format, ...)
{
    va_list arguments;
    char *sql;

    va_start(arguments, format);
    assert_true(vasprintf(&sql, format, arguments) >= 0);
    va_end(arguments);

    ArchiveEntry entry = {
        .id = (uint32_t)archive->entries.count + 1,
        .desc = desc,
        .schema = schema,
        .tag = arena_strdup(&archive->strings, tag),
        .defn = arena_strdup(&archive->strings, sql),
        .section = SECTION_PRE_DATA,
    };
    free(sql);
    vec_push(&archive->entries, entry);
    return entry.id;
}

ArchiveEntry *toc_entry(Archive *archive, uint32_t id)
{
    return &archive->entries.items[id - 1];
}

void toc_depend(Archive *archive, uint32_t id, uint32_t needed)
{
    ArchiveEntry *entry = toc_entry(archive, id);
    uint32_t *ids = arena_alloc(&archive->strings, (entry->dependency_count + 1) * sizeof(*ids));

    for (uint32_t i = 0; i < entry->dependency_count; i++)
        ids[i] = entry->dependencies[i];
    ids[entry->dependency_count++] = needed;
    entry->dependencies = ids;
}

Plan *toc_plan(Archive *archive, int major)
{
    assert_int_equal(archive_index(archive), 0);
    return plan_build(archive, major * 10000);
}
