#include <thrust/device_vector.h>
#include <thrust/scan.h>
#include <thrust/sort.h>

#include <cstdio>
#include <vector>

#define JOIN(a, b) a##b
#define CHECK(kind) JOIN(check_, kind)

// Sorts and sums n..1 on the GPU. Returns NULL if the results are right, and otherwise what went wrong.
extern "C" const char *CHECK(ELEMENT)(int n) {
  static char error[256];
  try {
    std::vector<ELEMENT> values(n);
    for (int i = 0; i < n; i++) values[i] = n - i;
    thrust::device_vector<ELEMENT> keys(values.begin(), values.end());
    thrust::sort(keys.begin(), keys.end());
    if (keys.front() != 1 || keys.back() != n) return "not sorted";
    thrust::inclusive_scan(keys.begin(), keys.end(), keys.begin());
    return keys.back() == n * (n + 1) / 2 ? nullptr : "a wrong sum";
  } catch (const std::exception &caught) {
    std::snprintf(error, sizeof error, "%s", caught.what());
    return error;
  }
}
