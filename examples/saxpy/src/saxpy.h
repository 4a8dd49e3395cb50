#pragma once
#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

/* "cuda", "hip" or "cpu" */
const char *saxpy_backend(void);

/* y = a * x + y. Returns NULL, or what went wrong. */
const char *saxpy(float a, const float *x, float *y, size_t n, int on_device);

#ifdef __cplusplus
}
#endif
