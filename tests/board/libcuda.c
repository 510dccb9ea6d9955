/* A libcuda.so.1 that hands each call to Python. With no hook set it acts as NVIDIA's stub does.
 * CALLS is defined as CALL(name) for each function, and DRIVER_VERSION as CUDA_VERSION is. */
#include <stdint.h>
#include <string.h>

enum { STUB_LIBRARY = 34 };
typedef uint64_t word;

int (*fake_hook)(const char *name, const word *arguments);

/* A hook for timing the host's share alone. */
int do_nothing(const char *name, const word *arguments) {
    (void)name;
    (void)arguments;
    return 0;
}

#define CALL(name)                                                                              \
    int name(word a, word b, word c, word d, word e, word f, word g, word h, word i, word j,    \
             word k) {                                                                          \
        const word arguments[] = {a, b, c, d, e, f, g, h, i, j, k};                             \
        return fake_hook ? fake_hook(#name, arguments) : STUB_LIBRARY;                          \
    }
CALLS
#undef CALL

int cuDriverGetVersion(int *version) {
    *version = DRIVER_VERSION;
    return fake_hook ? 0 : STUB_LIBRARY;
}

/* Like a real driver, it has no form of a function that is newer than itself. */
int cuGetProcAddress_v2(const char *symbol, void **function, int version, word flags, int *status) {
    (void)flags;
    *function = 0;
    if (!fake_hook) return STUB_LIBRARY;
#define CALL(name) \
    if (version <= DRIVER_VERSION && strcmp(symbol, #name) == 0) *function = (void *)name;
    CALLS CALL(cuDriverGetVersion)
    if (status) *status = !*function;
    return 0;
}
