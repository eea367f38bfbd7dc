/* A complete plug-in. From the repository's root:
 *
 *   cc -O2 -shared -fPIC -Iinclude examples/rmsnorm_plugin.c -o rmsnorm.so -lm
 *   ./run check --backend ./rmsnorm.so
 */
#include <kernvet/plugin.h>
#include <math.h>

static int rmsnorm(const kernvet_call* call) {
  const kernvet_tensor* input = call->tensor(call, "x");
  const float* x = input->data;
  const float* gamma = call->tensor(call, "gamma")->data;
  float* out = call->tensor(call, "out")->data;
  const float eps = (float)call->real(call, "eps");

  const int64_t width = input->shape[input->rank - 1];
  int64_t rows = 1;
  for (int axis = 0; axis < input->rank - 1; ++axis) rows *= input->shape[axis];

  for (int64_t row = 0; row < rows; ++row, x += width, out += width) {
    float squares = 0;
    for (int64_t c = 0; c < width; ++c) squares += x[c] * x[c];
    const float rstd = 1 / sqrtf(squares / (float)width + eps);
    for (int64_t c = 0; c < width; ++c) out[c] = x[c] * rstd * gamma[c];
  }
  return KERNVET_OK;
}

const kernvet_plugin* kernvet_plugin_v1(void) {
  static const kernvet_kernel kernels[] = {{.op = "rmsnorm",
                                            .accepts = "x gamma eps",
                                            .outputs = "out",
                                            .dtypes = "f32",
                                            .run = rmsnorm}};
  static const kernvet_plugin plugin = {
      .name = "example", .flags = KERNVET_DETERMINISTIC, .kernel_count = 1, .kernels = kernels};
  return &plugin;
}
