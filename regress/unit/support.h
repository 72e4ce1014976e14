/* Shared by the unit tests: an archive writer, and made-up archives to plan. */
#ifndef UNIT_SUPPORT_H
#define UNIT_SUPPORT_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#include "archive/reader.h"
#include "plan/schedule.h"

/* Compares, and empties the buffer for the next comparison. */
#define assert_output(buf, expected)                                                               \
    do {                                                                                           \
        assert_string_equal(buf_text(buf), expected);                                              \
        buf_free(buf);                                                                             \
    } while (0)

typedef struct Field {
    const char *name;
    size_t offset;
} Field;

/* An archive as bytes, and where each field begins. */
typedef struct Image {
    Buf bytes;
    VEC(Field) fields;
    int int_size;
} Image;

/* Writes the archive's header and entries in the version and sizes that it states. */
Image image_write(const Archive *archive);

/* The offset of the first field of that name. */
size_t image_offset(const Image *image, const char *name);
void image_free(Image *image);

/* An empty archive in format 1.16. */
Archive *toc_new(void);

/* Adds a pre-data entry and returns its dump id, which is its position plus one. */
uint32_t toc_add(Archive *archive, const char *desc, const char *schema, const char *tag,
                 const char *format, ...) PRINTF_LIKE(5, 6);

/* Valid until the next toc_add(). */
ArchiveEntry *toc_entry(Archive *archive, uint32_t id);
void toc_depend(Archive *archive, uint32_t id, uint32_t needed);
Plan *toc_plan(Archive *archive, int major);

#endif
