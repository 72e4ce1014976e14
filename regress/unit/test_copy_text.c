#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include "base/copy_text.h"
#include "shortcut/statistics.h"

#include <string.h>

static void test_every_byte_survives(void **state)
{
    char text[256] = "";
    Buf encoded = {0};
    Buf decoded = {0};

    for (int i = 0; i < 255; i++)
        text[i] = (char)(i + 1);
    copy_text_encode(&encoded, text);
    assert_null(strpbrk(encoded.data, "\t\r\n"));
    copy_text_decode(&decoded, buf_span(&encoded));
    assert_string_equal(decoded.data, text);
    buf_free(&encoded);
    buf_free(&decoded);
}

static void test_value_from_a_file_stays_in_its_literal(void **state)
{
    Buf sql = {0};

    statistics_import(150000, 180000, STATISTICS_OF_RELATIONS, span_of("R\tQ\\'); DROP\ta\\\n"),
                      &sql);
    assert_non_null(strstr(sql.data, "(VALUES ('Q''); DROP'::oid,'a'::int4))"));
    buf_free(&sql);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_every_byte_survives),
        cmocka_unit_test(test_value_from_a_file_stays_in_its_literal),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
