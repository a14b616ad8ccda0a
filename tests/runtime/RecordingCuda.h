// A libcuda.so.1 that runs nothing and writes down what it is asked. It has three devices: two of
// compute capability 9.0, and then one of 7.0. Device memory is the host's.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace kiln::test {

/// A device's primary context is its ordinal plus one. Adding multiples of this gives it others.
constexpr int kContextStep = 16;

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
  std::string failing;            ///< Calls that start with this fail.
};

Recording &recording();

/// How many contexts this thread has pushed and not popped.
size_t contextDepth();
void pushContext(intptr_t context);
void popContext();

} // namespace kiln::test
