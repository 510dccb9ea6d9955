/*
 * Preloaded into Python, this makes the first use of every C++ function-local static slow.
 *
 * The pause is longer than the switch interval, so every other thread has asked for the GIL by its
 * end. If the initialiser then lets go of the GIL, one of them takes it, reaches the same static,
 * and waits there with the GIL that the first needs back. Unaided, that takes a rare coincidence.
 */
#include <dlfcn.h>
#include <stdint.h>
#include <unistd.h>

int PyGILState_Check(void);

static int (*acquire)(int64_t *guard);

__attribute__((constructor)) static void find_the_real_one(void)
{
    *(void **)&acquire = dlsym(dlopen("libstdc++.so.6", RTLD_NOW), "__cxa_guard_acquire");
}

int __cxa_guard_acquire(int64_t *guard)
{
    int first = acquire(guard);
    if (first && PyGILState_Check())
        usleep(2000);
    return first;
}
