/* The interface for kernels in a shared library: `kernvet check --backend ./mine.so`.
 *
 * A plug-in exports kernvet_plugin_v1 and links nothing of ours. Version 1 is stable: fields are
 * only ever appended to kernvet_call, and anything else gets a new entry point. */
#ifndef KERNVET_PLUGIN_H
#define KERNVET_PLUGIN_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct kernvet_tensor {
  void* data;
  const char* dtype; /* "f32", "f16", "bf16", "e4m3", "bool", "i32", ... */
  int32_t rank;
  int64_t shape[8];
  int64_t strides[8]; /* in elements */
} kernvet_tensor;

/* Valid until the kernel returns. Options come with their defaults resolved. */
typedef struct kernvet_call {
  /* An input or an output by name; NULL if this case has none. */
  const kernvet_tensor* (*tensor)(const struct kernvet_call* call, const char* name);
  double (*real)(const struct kernvet_call* call, const char* option);
  /* A flag, an integer or a seed's 64 bits; `index` picks from a pair such as `window`. */
  int64_t (*integer)(const struct kernvet_call* call, const char* option, int32_t index);
  const char* (*word)(const struct kernvet_call* call, const char* option);
} kernvet_call;

/* What a kernel returns. Any other value is an error, and a finding. */
enum { KERNVET_OK = 0, KERNVET_UNSUPPORTED = 1 };

/* Lists are words separated by spaces; NULL is an empty one. */
typedef struct kernvet_kernel {
  const char* op;
  /* The inputs and options that it takes; no others are drawn. Add "strides" if it follows them:
   * otherwise every tensor is dense. Add "d_out" for the backward pass. */
  const char* accepts;
  const char* outputs; /* all of these that a case has must be written */
  const char* dtypes;  /* empty: f32, f16 and bf16 */
  /* Such as "align=top_left D=64 D=128 Sq=64:4096:64 Sk=Sq". A repeated key is a choice,
   * FIRST:LAST:STEP is a range, and a size's name is a tie. */
  const char* fixed;
  int (*run)(const kernvet_call* call);
} kernvet_kernel;

enum {
  /* Pointers are on CUDA device 0, in its primary context, which is synchronized after the call. */
  KERNVET_CUDA_POINTERS = 1,
  /* Results repeat bit for bit. */
  KERNVET_DETERMINISTIC = 2,
  /* Dropout follows kernvet's Philox layout. Without this, its mask is recovered from `out`. */
  KERNVET_PHILOX_DROPOUT = 4
};

typedef struct kernvet_plugin {
  const char* name;
  const char* precision;   /* presets joined by '+'; NULL is the default */
  const char* conventions; /* such as "lse_base_2+empty_lse_inf" */
  uint32_t flags;
  int32_t kernel_count;
  const kernvet_kernel* kernels;
} kernvet_plugin;

__attribute__((visibility("default"))) const kernvet_plugin* kernvet_plugin_v1(void);

#ifdef __cplusplus
}
#endif
#endif
