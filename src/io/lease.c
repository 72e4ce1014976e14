#include "io/lease.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

/* Byte 0 is read-locked by each process that has no lease; bytes from 1 are the leases. */
#define WANTED_BYTE 0

struct Leases {
    int fd;
    size_t budget;
    VEC(size_t) held;
};

static struct flock lock_on(size_t byte, short type)
{
    return (struct flock){.l_type = type, .l_whence = SEEK_SET, .l_start = (off_t)byte, .l_len = 1};
}

static bool set_lock(const Leases *leases, size_t byte, short type)
{
    struct flock lock = lock_on(byte, type);

    return fcntl(leases->fd, F_SETLK, &lock) == 0;
}

Leases *leases_open(const char *path, size_t budget, Error *error)
{
    int fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);

    if (fd < 0) {
        error_file(error, "open file", path);
        return NULL;
    }

    Leases *leases = mem_alloc(1, sizeof(*leases));
    leases->fd = fd;
    leases->budget = budget;
    return leases;
}

bool leases_wanted_elsewhere(const Leases *leases)
{
    struct flock lock = lock_on(WANTED_BYTE, F_WRLCK);

    return fcntl(leases->fd, F_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
}

static bool holds(const Leases *leases, size_t byte)
{
    vec_each (held, &leases->held)
        if (*held == byte)
            return true;
    return false;
}

bool leases_acquire(Leases *leases, size_t count)
{
    size_t target = leases_wanted_elsewhere(leases) ? 1 : count;

    for (size_t byte = 1; byte <= leases->budget && leases->held.count < target; byte++)
        if (!holds(leases, byte) && set_lock(leases, byte, F_WRLCK))
            vec_push(&leases->held, byte);
    set_lock(leases, WANTED_BYTE, leases->held.count == 0 ? F_RDLCK : F_UNLCK);
    return leases->held.count >= count;
}

void leases_keep(Leases *leases, size_t count)
{
    while (leases->held.count > count)
        set_lock(leases, leases->held.items[--leases->held.count], F_UNLCK);
    if (leases->held.count == 0)
        leases_acquire(leases, 1);
}

void leases_close(Leases *leases)
{
    if (leases == NULL)
        return;
    close(leases->fd);
    free(leases->held.items);
    free(leases);
}
