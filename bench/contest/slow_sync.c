/* Preloaded, this makes every call that syncs a file take DELAY_MS longer. */
#define _GNU_SOURCE
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static int slowly(long call, int file) {
    struct timespec left = {0, DELAY_MS * 1000000L};
    while (nanosleep(&left, &left)) continue;
    return syscall(call, file);
}

int fsync(int file) { return slowly(SYS_fsync, file); }
int fdatasync(int file) { return slowly(SYS_fdatasync, file); }
int syncfs(int file) { return slowly(SYS_syncfs, file); }
