// With other.cu, a program whose kernel calls into another file, prints, and may overrun.
#include <cstdio>

#ifdef __CUDA_ARCH__
#define ARCH (__CUDA_ARCH__ / 10)
#else
#define ARCH 0
#endif

extern __device__ int shared_by_both;
static __device__ int own = 1;
__device__ int add_other(const int* values, int index);

__global__ void greet(const int* values, int index) {
  __shared__ char word[3];
  word[0] = 'h', word[1] = 'i', word[2] = '!';
  printf("%.3s sm_%d %5.2f %lld %c %#x %*d%%\n", word, ARCH, 1.5f, -(1ll << 40), 'c', 255, 3, 7);
  printf("sum %d\n", add_other(values, index) + shared_by_both + own++);
}

int main(int count, char**) {
  const int value = 4000;
  int* values;
  cudaMalloc(&values, sizeof value);
  cudaMemcpy(values, &value, sizeof value, cudaMemcpyHostToDevice);
  greet<<<1, 1>>>(values, count - 1);
  return cudaDeviceSynchronize();
}
