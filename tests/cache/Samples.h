#pragma once

#include "cache/Image.h"

namespace kiln::test {

inline Request sampleRequest() {
  return {.module = "copy",
          .sources = {{"copy", {"a/copy.tile", "from help import f\n"}},
                      {"help", {"a/help.tile", "def f(): pass\n"}}},
          .constants = {{"T", "bf16"}, {"N", 64}},
          .schedule = nlohmann::json{{"warpgroups", 2}},
          .target = "sm_90a"};
}

/// What `copy(from: View[bf16, 3], to: View[bf16, 3], n: i32)` might compile to for Hopper.
inline Image sampleImage() {
  const Kernel kernel{.name = "copy",
                      .parameters = {{"from", "bf16", 3, false, false, 16, 0, true},
                                     {"to", "bf16", 3, true, false, 16, 56},
                                     {.name = "n", .dtype = "i32", .offset = 112}},
                      .tensorMaps = {{0, {1, 128, 64}, 128, 128}, {1, {1, 16, 32}, 64, 256}},
                      .ticketCounterOffset = 120,
                      .argumentBytes = 384,
                      .threads = 384,
                      .sharedBytes = 200'000,
                      .registers = 168,
                      .spillBytes = 8,
                      .serializedMma = true};
  return {.kernels = {kernel},
          .constants = {{"T", "bf16"}},
          .files = {{"kernel.ptx", ".version 8.0\n"}, {"kernel.cubin", {"\177ELF\0\n\xFF", 7}}},
          .loadable = "kernel.cubin",
          .phaseMilliseconds = {{"llvm", 0.1 + 0.2}}};
}

} // namespace kiln::test
