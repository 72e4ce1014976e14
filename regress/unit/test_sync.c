#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include "cluster/sync.h"

static void test_kernels_that_hide_a_failed_journal_commit(void **state)
{
    assert_false(sync_is_reliable_on("4.19.0-27-amd64"));
    assert_false(sync_is_reliable_on("5.8.0"));
    assert_false(sync_is_reliable_on("5.14.0-503.el9.x86_64"));
    assert_true(sync_is_reliable_on("5.17.0"));
    assert_true(sync_is_reliable_on("6.1.0-28-amd64"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_kernels_that_hide_a_failed_journal_commit),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
