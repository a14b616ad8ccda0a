// What attention_decode.tile needs beyond a call's own tensors: how many shares it may make, and
// room for the pieces. shares.tile says what those are.
#pragma once

#include "runtime/Attention/Run/Launches.h"
#include "runtime/Attention/Run/Limits.h"

namespace kiln::attention {

/// Immutable, so threads may share it.
class Decoder {
public:
  /// Flat, and the same for every batch.
  struct Room {
    Tensor arrivals, averages, summaries;
  };

  /// A call's tiles, as far as they decide whether this kernel suits it.
  struct Form {
    int headWidth, valueWidth;
    bool hasQv;
    bool isHalf; ///< Whether k and v have 16 bits,
    bool widens; ///< or are in fp8, with descales by head, under a q of 16 bits.
  };

  /// The heights that a sequence's tile may have, lowest first. On a GPU, a warp holds all of its
  /// columns, and multiplies eight rows at a time. The CPU pays for each row.
  static std::span<const int> heightsFor(Form form, bool isForCpu);
  static std::span<const int> heightsFor(const nlohmann::json &constants, bool isForCpu);
  static int heightOnGpu(int rows) { return std::max(rows, 8); }

  /// The kernel that takes the place of this forward one, for sequences of about so many rows, and
  /// then any for prefixes.
  static std::vector<Module> modules(const Module &forward, int rows, bool sharesPrefixes,
                                     bool isForCpu);
  /// All that the planner may choose in its place.
  static std::vector<Module> standIns(const Module &forward, bool isForCpu);

  Decoder(const Step &decode, kiln_device device);

  Room carve(Workspace &workspace) const;
  void pass(Operands &operands, const Options &options, const Shape &shape, const Room &room) const;

private:
  int64_t atATime, most; ///< Tickets. A GPU has no more than run at a time.
  int64_t lanesToAHead;
  int64_t crew, blockQ, blockK, fixedCost, width;
};

} // namespace kiln::attention
