#include <cstdio>

__device__ int shared_by_both = 20;
static __device__ int own = 300;

__device__ int add_other(const int* values, int index) {
  printf("%s\n", "in the other file");
  return values[index] + own++;
}
