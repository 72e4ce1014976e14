/* Preloaded by a test: libpq runs out of memory when it enlarges a buffer to 256 kB or more. */
#include <dlfcn.h>
#include <errno.h>
#include <string.h>

void *realloc(void *old, size_t size);

void *realloc(void *old, size_t size)
{
    void *(*real)(void *, size_t) = (void *(*)(void *, size_t))dlsym(RTLD_NEXT, "realloc");
    Dl_info caller;

    if (size >= (size_t)256 * 1024 && dladdr(__builtin_return_address(0), &caller) != 0 &&
        strstr(caller.dli_fname, "libpq") != NULL) {
        errno = ENOMEM;
        return NULL;
    }
    return real(old, size);
}
