/* For LD_PRELOAD: steps the wall clock, and no other, by the seconds that the symbolic link $CLOCK_STEP points to.
   libfaketime does not serve, since version 0.9.10 breaks Python's time.sleep() unless it steps every clock. */

#define _GNU_SOURCE
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

int clock_gettime(clockid_t clock, struct timespec *now) {
    int result = syscall(SYS_clock_gettime, clock, now);
    const char *link = getenv("CLOCK_STEP");
    char seconds[32] = "";
    if (result == 0 && link && (clock == CLOCK_REALTIME || clock == CLOCK_REALTIME_COARSE)
        && readlink(link, seconds, sizeof seconds - 1) > 0)
        now->tv_sec += atol(seconds);
    return result;
}
