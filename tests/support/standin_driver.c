/* A stand-in for libcuda.so.1 and libamdhip64.so: it lists GPUs, and loads what holds their exact arch.
 *
 * STANDIN_GPUS is "sm_90,sm_80" or "gfx90a:xnack-". STANDIN_LOAD makes loading "crash", "hang", or give
 * an error number. With the real HIP headers at hand, the compiler holds these functions against them.
 */
#define _GNU_SOURCE
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { NO_DEVICE = 100, BAD_IMAGE = 200, NO_CONTEXT = 201, NO_IMAGE = 209 };
static char gpus[4][64];
static const char LINKED[] = "linked";
static int count, current = -1;

static int init(const char *prefix) {
    char *list = strdup(getenv("STANDIN_GPUS") ? getenv("STANDIN_GPUS") : "");
    count = 0;
    for (char *arch = strtok(list, ","); arch; arch = strtok(NULL, ","))
        if (!strncmp(arch, prefix, strlen(prefix))) strcpy(gpus[count++], arch);
    return count ? 0 : NO_DEVICE;
}

static int trouble(void) {
    const char *how = getenv("STANDIN_LOAD");
    if (how && !strcmp(how, "crash")) raise(SIGSEGV);
    if (how && !strcmp(how, "hang")) pause();
    return how ? atoi(how) : current < 0 ? NO_CONTEXT : 0;
}

static uint64_t number(const char *at, size_t size) {
    uint64_t value = 0;
    memcpy(&value, at, size);
    return value;
}

int cuInit(unsigned flags) { return init("sm_"); }
int cuDriverGetVersion(int *version) { *version = 12080; return 0; }
int cuDeviceGetCount(int *out) { *out = count; return 0; }
int cuDeviceGet(int *device, int index) { *device = index; return 0; }
int cuDeviceGetName(char *name, int size, int device) { snprintf(name, size, "Stand-in %s", gpus[device]); return 0; }
int cuDevicePrimaryCtxRetain(void **context, int device) { *context = gpus[device]; return 0; }
int cuCtxSetCurrent(void *context) { current = (char(*)[64])context - gpus; return 0; }
int cuModuleUnload(void *module) { return 0; }

int cuDeviceGetAttribute(int *value, int attribute, int device) {
    *value = attribute == 75 ? atoi(gpus[device] + 3) / 10 : atoi(gpus[device] + 3) % 10;
    return 0;
}

int cuModuleLoadData(void **module, const char *image) {
    if (trouble()) return trouble();
    if (image == LINKED) return 0;
    if (number(image, 4) != 0xBA55ED50) return BAD_IMAGE;
    const char *end = image + 16 + number(image + 8, 8);
    for (const char *entry = image + 16; entry < end; entry += number(entry + 4, 4) + number(entry + 8, 8))
        if (number(entry + 0x1C, 4) == atoi(gpus[current] + 3)) return 0;
    return NO_IMAGE;
}

/* It succeeds only for the arguments 1 to 11, which shows that they all arrived. */
int cuLaunchKernel(long a, long b, long c, long d, long e, long f, long g, long h, long i, long j, long k) {
    return !(a == 1 && b == 2 && c == 3 && d == 4 && e == 5 && f == 6 && g == 7 && h == 8 && i == 9 && j == 10 && k == 11);
}

int cuGetProcAddress_v2(const char *name, void **function) {
    *function = cuLaunchKernel;
    return strcmp(name, "cuLaunchKernel") != 0;
}

/* As a real driver does, the linker reports success for inputs that have nothing for this GPU. */
int cuLinkCreate_v2(unsigned options, void *keys, void *values, void **state) { return 0; }
int cuLinkAddData_v2(void *state, int kind, void *image, size_t size) { return kind == 2 ? 0 : BAD_IMAGE; }
int cuLinkComplete(void *state, const void **image, size_t *size) { *image = LINKED; return 0; }
int cuLinkDestroy(void *state) { return 0; }

#ifdef __HIP_PLATFORM_AMD__
#include <hip/hip_runtime_api.h>

hipError_t hipInit(unsigned flags) { return init("gfx"); }
hipError_t hipRuntimeGetVersion(int *version) { *version = 60443482; return hipSuccess; }
hipError_t hipGetDeviceCount(int *out) { return cuDeviceGetCount(out); }
hipError_t hipDeviceGet(hipDevice_t *device, int index) { return cuDeviceGet(device, index); }
hipError_t hipDeviceGetName(char *name, int size, hipDevice_t device) { return cuDeviceGetName(name, size, device); }
hipError_t hipSetDevice(int device) { current = device; return hipSuccess; }
hipError_t hipModuleUnload(hipModule_t module) { return hipSuccess; }
const char *hipGetErrorName(hipError_t error) { return error == hipErrorNoBinaryForGpu ? "hipErrorNoBinaryForGpu" : "other"; }

hipError_t hipGetDeviceProperties(hipDeviceProp_t *properties, int device) {
    strcpy(properties->name, "not gfx000");
    strcpy(properties->gcnArchName, gpus[device]);
    return hipSuccess;
}

hipError_t hipModuleLoadData(hipModule_t *module, const void *bytes) {
    const char *image = bytes, *entry = image + 32;
    if (trouble()) return trouble();
    if ((uintptr_t)image % 4096 || memcmp(image, "__CLANG_OFFLOAD_BUNDLE__", 24)) return hipErrorInvalidImage;
    for (uint64_t left = number(image + 24, 8); left--; entry += 24 + number(entry + 16, 8))
        if (memmem(entry + 24, number(entry + 16, 8), gpus[current], strcspn(gpus[current], ":")))
            return memcmp(image + number(entry, 8), "\177ELF", 4) ? hipErrorInvalidImage : hipSuccess;
    return getenv("STANDIN_NEW_HIP") ? hipErrorInvalidImage : hipErrorNoBinaryForGpu;
}
#endif
