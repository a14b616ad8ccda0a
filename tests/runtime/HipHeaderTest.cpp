// Holds Kiln's own declarations of HIP against AMD's.

#include <gtest/gtest.h>

#include "runtime/Devices/HIP/Driver.h"
#include "tests/runtime/Declarations.h"

#if __has_include(<hip/hip_runtime_api.h>)
#include <hip/hip_runtime_api.h>

namespace kiln::hip {
namespace {

TEST(HipHeader, Agrees) {
  KILN_HIP_CONSTANTS(KILN_CHECK_CONSTANT)
  KILN_HIP_FUNCTIONS(KILN_CHECK_FUNCTION)
  static_assert(std::is_same_v<decltype(hipGetErrorString), const char *(hipError_t)>);

#define KILN_CHECK_FIELD(ours, theirs)                                                             \
  EXPECT_EQ(offsetof(Properties, ours), offsetof(hipDeviceProp_tR0600, theirs));                   \
  EXPECT_EQ(sizeof(Properties::ours), sizeof(hipDeviceProp_tR0600::theirs));
  KILN_CHECK_FIELD(name, name)
  KILN_CHECK_FIELD(sharedBytes, sharedMemPerBlock)
  KILN_CHECK_FIELD(computeUnits, multiProcessorCount)
  KILN_CHECK_FIELD(architecture, gcnArchName)
  EXPECT_EQ(sizeof(Properties), sizeof(hipDeviceProp_tR0600));
}

} // namespace
} // namespace kiln::hip

#else

TEST(HipHeader, Agrees) { GTEST_SKIP() << "hip_runtime_api.h is not installed"; }

#endif
