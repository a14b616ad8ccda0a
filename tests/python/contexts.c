// One plan, run in contexts that come and go. It needs a driver for CUDA 12.4.
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#include <kiln/kiln.h>

/// Calls a function of CUDA's driver, so that building this needs no CUDA.
#define CU(name, ...) OK(((int (*)())dlsym(dlopen("libcuda.so.1", RTLD_NOW), #name))(__VA_ARGS__))
#define OK(call) expect((call) == 0, #call, __LINE__)

enum { kQueries = 300, kKeys = 1 << 16, kWidth = 64, kOne = 0x3C00, kTwo = 0x4000 };
static const kiln_device kGpu = {KILN_DEVICE_CUDA, 0};
static kiln_plan *plan;

static void expect(bool holds, const char *what, int line) {
  if (!holds) {
    fprintf(stderr, "line %d: %s; Kiln's last error is '%s'\n", line, what, kiln_last_error());
    exit(1);
  }
}

static kiln_tensor tokens(int64_t count) {
  kiln_tensor x = {NULL, KILN_DTYPE_F16, kGpu, 4, {1, count, 1, kWidth}, {0, kWidth, kWidth, 1}};
  OK(kiln_device_allocate(kGpu, count * kWidth * 2, &x.data));
  return x;
}

/// The values are ones until late in the stream, and then twos, as their average must be. `used` of
/// the `keys` count, and one too many must be reported.
static void attend(void *stream, void *launcher, int32_t keys, int32_t used) {
  kiln_tensor q = tokens(kQueries), k = tokens(keys), v = tokens(keys), out = tokens(kQueries);
  kiln_tensor lengths = {NULL, KILN_DTYPE_I32, kGpu, 1, {1}, {1}};
  kiln_launch_options options = {sizeof options, stream, NULL, kiln_plan_workspace_bytes(plan)};
  OK(kiln_device_allocate(kGpu, options.workspace_bytes, &options.workspace));
  OK(kiln_device_allocate(kGpu, sizeof used, &lengths.data));
  OK(kiln_copy_to_device(kGpu, lengths.data, &used, sizeof used));
  OK(kiln_device_synchronize(kGpu));
  CU(cuMemsetD16Async, q.data, 0, (size_t)kQueries * kWidth, stream);
  CU(cuMemsetD16Async, out.data, kOne, (size_t)kQueries * kWidth, stream);
  for (int round = 200; keys > 0 && round >= 0; --round) {
    CU(cuMemsetD16Async, k.data, 0, (size_t)keys * kWidth, stream);
    CU(cuMemsetD16Async, v.data, round > 0 ? kOne : kTwo, (size_t)keys * kWidth, stream);
  }

  void *own = NULL;
  kiln_plan_arguments arguments = {.struct_size = sizeof arguments,
                                   .q = &q,
                                   .k = &k,
                                   .v = &v,
                                   .out = &out,
                                   .seqused_k = &lengths};
  CU(cuCtxGetCurrent, &own);
  CU(cuCtxSetCurrent, launcher);
  OK(kiln_plan_run(plan, &arguments, &options));
  CU(cuCtxSetCurrent, own);
  CU(cuStreamSynchronize, stream);

  expect((kiln_device_check(kGpu) == KILN_OK) == (used <= keys), "the report", __LINE__);
  static uint16_t result[kQueries * kWidth];
  OK(kiln_copy_from_device(kGpu, result, out.data, sizeof result));
  for (int index = 0; used <= keys && index < kQueries * kWidth; ++index)
    expect(result[index] == (keys > 0 ? kTwo : 0), "the result", __LINE__);
}

static void attendIn(void *context, const char *name) {
  fprintf(stderr, "In %s\n", name);
  void *stream = NULL;
  CU(cuCtxSetCurrent, context);
  CU(cuStreamCreate, &stream, 1);
  attend(NULL, context, kKeys, 1024);
  attend(stream, NULL, kKeys, 1024);
  attend(stream, context, 0, 0);
  attend(stream, context, kKeys, kKeys + 1);
  CU(cuStreamDestroy_v2, stream);
}

static void *enterGreen(void **green) {
  uint64_t whole[64] = {0}, part[64] = {0};
  unsigned count = 1;
  void *description = NULL, *context = NULL;
  CU(cuDeviceGetDevResource, 0, whole, 1);
  CU(cuDevSmResourceSplitByCount, part, &count, whole, NULL, 0, 16);
  CU(cuDevResourceGenerateDesc, &description, part, 1);
  CU(cuGreenCtxCreate, green, description, 0, 1);
  CU(cuCtxFromGreenCtx, &context, *green);
  CU(cuCtxSetCurrent, context);
  return context;
}

int main(void) {
  void *primary = NULL, *green = NULL, *own = NULL;
  CU(cuInit, 0);
  CU(cuDevicePrimaryCtxRetain, &primary, 0);

  void *context = enterGreen(&green);
  kiln_plan_options options = {.struct_size = sizeof options,
                               .device = kGpu,
                               .dtype = KILN_DTYPE_F16,
                               .head_dim = kWidth,
                               .has_seqused_k = true};
  OK(kiln_plan_create(&options, &plan));
  attendIn(context, "the green context that made the plan");
  CU(cuCtxSetCurrent, NULL);
  CU(cuGreenCtxDestroy, green);
  attendIn(primary, "the primary context");
  attend(NULL, NULL, kKeys, 1024);
  attendIn(enterGreen(&green), "a later green context");
  CU(cuCtxSetCurrent, NULL);
  CU(cuGreenCtxDestroy, green);

  CU(cuCtxCreate_v2, &own, 0, 0);
  attendIn(own, "a context of the caller's");
  CU(cuCtxDestroy_v2, own);

  CU(cuCtxSetCurrent, primary);
  CU(cuDevicePrimaryCtxReset_v2, 0);
  tokens(1); // Kiln starts it again.
  CU(cuDevicePrimaryCtxRetain, &primary, 0);
  attendIn(primary, "the primary context, after a reset");
  return 0;
}
