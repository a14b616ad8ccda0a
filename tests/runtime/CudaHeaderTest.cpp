// Holds Kiln's own declarations of the driver API against NVIDIA's.

#include <gtest/gtest.h>

#include "runtime/Devices/CUDA/Driver.h"
#include "tests/runtime/Declarations.h"

#if __has_include(<cuda.h>)
#include <cuda.h>

namespace kiln::cuda {
namespace {

TEST(CudaHeader, Agrees) {
  KILN_CUDA_CONSTANTS(KILN_CHECK_CONSTANT);
  KILN_CUDA_FUNCTIONS(KILN_CHECK_FUNCTION);
#if CUDA_VERSION >= 12040
  KILN_CUDA_LATER_FUNCTIONS(KILN_CHECK_FUNCTION);
#endif
}

TEST(CudaHeader, LaysOutALaunchAlike) {
  EXPECT_EQ(sizeof(LaunchAttribute), sizeof(CUlaunchAttribute));
  EXPECT_EQ(offsetof(LaunchAttribute, value), offsetof(CUlaunchAttribute, value));
  EXPECT_EQ(sizeof(LaunchConfig), sizeof(CUlaunchConfig));
  EXPECT_EQ(offsetof(LaunchConfig, threads), offsetof(CUlaunchConfig, blockDimX));
  EXPECT_EQ(offsetof(LaunchConfig, sharedBytes), offsetof(CUlaunchConfig, sharedMemBytes));
  EXPECT_EQ(offsetof(LaunchConfig, stream), offsetof(CUlaunchConfig, hStream));
  EXPECT_EQ(offsetof(LaunchConfig, attributes), offsetof(CUlaunchConfig, attrs));
  EXPECT_EQ(offsetof(LaunchConfig, attributeCount), offsetof(CUlaunchConfig, numAttrs));
}

} // namespace
} // namespace kiln::cuda

#else

TEST(CudaHeader, Agrees) { GTEST_SKIP() << "cuda.h is not installed"; }

#endif
