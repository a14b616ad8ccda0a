// Holds Kiln's own declarations of the driver API against NVIDIA's.

#include <gtest/gtest.h>

#include "runtime/CUDA/Driver.h"
#include "tests/runtime/Declarations.h"

#if __has_include(<cuda.h>)
#include <cuda.h>

namespace kiln::cuda {
namespace {

TEST(CudaHeader, Agrees) {
  KILN_CUDA_CONSTANTS(KILN_CHECK_CONSTANT)
  KILN_CUDA_FUNCTIONS(KILN_CHECK_FUNCTION)
}

} // namespace
} // namespace kiln::cuda

#else

TEST(CudaHeader, Agrees) { GTEST_SKIP() << "cuda.h is not installed"; }

#endif
