// Loaded into a server with LD_PRELOAD, to set its wall clock and to fail its syncs.
//
// FAULTS names a directory. Its file "clock" holds the seconds to add to the wall clock, and while
// it has a file "syncs fail", they do.

#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static int open_fault(const char *name) {
    char path[4096];
    snprintf(path, sizeof path, "%s/%s", getenv("FAULTS"), name);
    return open(path, O_RDONLY | O_CLOEXEC);
}

int clock_gettime(clockid_t clock, struct timespec *time) {
    int outcome = syscall(SYS_clock_gettime, clock, time);
    int file = clock == CLOCK_REALTIME ? open_fault("clock") : -1;
    if (file >= 0) {
        char seconds[32] = {0};
        if (read(file, seconds, sizeof seconds - 1) > 0) {
            time->tv_sec += atol(seconds);
        }
        close(file);
    }
    return outcome;
}

int fdatasync(int synced) {
    int file = open_fault("syncs fail");
    if (file >= 0) {
        close(file);
        errno = EIO;
        return -1;
    }
    return syscall(SYS_fdatasync, synced);
}
