/* Shared by the libFuzzer targets. */
#ifndef FUZZ_FUZZ_H
#define FUZZ_FUZZ_H

/* The targets report through assert(), whatever the build's flags. */
#undef NDEBUG
#include <assert.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

#endif
