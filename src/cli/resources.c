#include "cli/resources.h"

#include <sched.h>
#include <string.h>

#include "base/file.h"
#include "base/path.h"

#define MOUNT "/sys/fs/cgroup"

/* Kept for the two servers' shared memory, and allowed for a job's backend and client. */
#define FIXED_BYTES ((uint64_t)512 * 1024 * 1024)
#define JOB_BYTES ((uint64_t)256 * 1024 * 1024)

/* A word of a file, as a number; 0 for "max", -1, and a file that does not exist. */
static uint64_t read_number(const char *directory, const char *name, int position)
{
    Buf text = {0};
    uint64_t value = 0;
    Span word;

    if (file_read_in(directory, name, &text)) {
        Span rest = {buf_text(&text), strcspn(buf_text(&text), "\n")};

        while (span_split(&rest, ' ', &word))
            if (position-- == 0 && !span_to_uint(word, UINT64_MAX, &value))
                value = 0;
    }
    buf_free(&text);
    return value;
}

static uint64_t within_quota(uint64_t jobs, uint64_t quota, uint64_t period)
{
    return quota == 0 || period == 0 ? jobs : MIN_OF(jobs, (quota - 1) / period + 1);
}

static uint64_t within_memory(uint64_t jobs, uint64_t bytes)
{
    return bytes == 0 ? jobs : MIN_OF(jobs, (bytes - MIN_OF(bytes, FIXED_BYTES)) / JOB_BYTES);
}

/* A directory has the files of one version of cgroups at most. */
static uint64_t within_group(uint64_t jobs, const char *group)
{
    jobs = within_quota(jobs, read_number(group, "cpu.max", 0), read_number(group, "cpu.max", 1));
    jobs = within_memory(jobs, read_number(group, "memory.max", 0));
    jobs = within_memory(jobs, read_number(group, "memory.high", 0));
    jobs = within_quota(jobs, read_number(group, "cpu.cfs_quota_us", 0),
                        read_number(group, "cpu.cfs_period_us", 0));
    return within_memory(jobs, read_number(group, "memory.limit_in_bytes", 0));
}

/*
 * Each line is a number, the controllers (none in version 2) and a path.  Every ancestor's limits
 * apply.  A container may see only its own group, as the root, which the walk reaches too.
 */
static uint64_t within_cgroups(uint64_t jobs)
{
    Arena arena = {0};
    Buf text = {0};
    Span line;
    Span number;
    Span controllers;

    (void)!file_read("/proc/self/cgroup", &text);
    for (Span rest = buf_span(&text); span_split(&rest, '\n', &line);) {
        if (!span_split(&line, ':', &number) || !span_split(&line, ':', &controllers) ||
            line.start == NULL)
            continue;
        for (const char *group =
                 arena_format(&arena, MOUNT "/%.*s%.*s", SPAN_ARGS(controllers), SPAN_ARGS(line));
             text_starts_with(group, MOUNT); group = path_directory(&arena, group))
            jobs = within_group(jobs, group);
    }
    buf_free(&text);
    arena_free(&arena);
    return jobs;
}

uint64_t resources_jobs(void)
{
    cpu_set_t set;
    uint64_t cpus = sched_getaffinity(0, sizeof(set), &set) == 0 ? (uint64_t)CPU_COUNT(&set) : 1;
    uint64_t jobs = within_cgroups(cpus);

    return MAX_OF(jobs, 1);
}
