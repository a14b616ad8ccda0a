// A libcuda.so.1 that runs nothing and writes down what it is asked. It has four devices, all of
// compute capability 9.0 but the third, of 7.0. Device memory is the host's.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace kiln::test {

/// A device's primary context is its ordinal plus one. Adding multiples of this gives it others.
constexpr int kContextStep = 16;
/// Those from here on are green.
constexpr int kFirstGreenContext = 8 * kContextStep;

/// A stream is its context times this, plus any smaller number but 0, 1 and 2. A small number alone
/// is a stream of the second device's primary context.
constexpr int kStreamStep = 100;

struct RecordedMap {
  int dtype;
  void *data;
  std::vector<uint64_t> extents, strides;
  std::vector<uint32_t> box;
  int swizzle;
};

struct Recording {
  std::vector<std::string> calls; ///< Each with its arguments and "on" the current device.
  std::vector<RecordedMap> maps;  ///< The first byte of each descriptor is its index here.
  std::vector<char> block;        ///< As many bytes of the last launch's as this has room for.
  std::vector<std::vector<char>> blocks; ///< The same of every launch.
  std::string failing;                   ///< Calls that start with this fail.
  int capability = 90;                   ///< Of all devices but the third.
  bool isIntegrated = false;
  bool wantsGrowingStrides = false; ///< In a tensor map, as cuda.h has it.
};

Recording &recording();

/// How many contexts this thread has pushed and not popped.
size_t contextDepth();
void pushContext(intptr_t context);
void popContext();

/// Calls in it fail from now on, until it is made again. Making one gives it a new identity, and
/// retaining a primary one that was destroyed makes it.
void destroyContext(intptr_t context);
void makeContext(intptr_t context);

} // namespace kiln::test
