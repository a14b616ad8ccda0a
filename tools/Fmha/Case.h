// One command line of TensorRT-LLM's fmha.exe: what it asks for, and what came of it.
#pragma once

#include "tools/Harness/Arena.h"
#include "tools/Support/Report.h"

namespace kiln::tool::fmha {

enum class Layout { PackedQkv, ContiguousKv, Separate, Paged };
enum class Mask { Padding, Causal, Custom };

/// Whole numbers around zero, `range` of them, times `scale`.
struct Data {
  int range;
  std::optional<double> scale; ///< By default 1, but 1/8 for a V that is not drawn as e4m3.
  bool ones = false;           ///< Every element is 1 instead.
};

/// The defaults are fmha.exe's.
struct Case {
  static constexpr float kSageDescale = 0.618F;

  bool isSage() const { return sageBlocks.q != 0 || sageBlocks.k != 0 || sageBlocks.v != 0; }
  /// If so, each of `heads` is a group of heads, and V is the start of K.
  bool isGenerationMla() const { return groupedHeads > 1; }
  /// Of Q, K and V in memory.
  kiln_dtype storedDtype() const { return isSage() ? KILN_DTYPE_E4M3 : dtype; }
  /// What multiplies the output.
  float outScale() const {
    return static_cast<float>(scaleBmm2.value_or(dtype == KILN_DTYPE_E4M3 ? 0.25 : 1));
  }

  int batch = 128;
  int heads = 16;
  std::optional<int> kvHeads;
  int headDim = 64;
  int valueDim = 0; ///< Zero for `headDim`.
  int longest = 384;
  std::optional<int> shortest;
  bool allShortest = false;
  std::optional<int> queries;
  int groupedHeads = 1;

  kiln_dtype dtype = KILN_DTYPE_F16;
  std::optional<kiln_dtype> outputDtype;
  kiln_descale_blocks sageBlocks{};
  std::optional<double> scaleBmm2;
  Layout layout = Layout::PackedQkv;
  int pageSize = 64;
  Data q{5}, k{3}, v{5};

  Mask mask = Mask::Padding;
  std::optional<int> window;
  int chunk = 0;
  double scale = 0; ///< Zero for the usual one.
  double softcap = 0;
  bool alibi = false;
  bool sinks = false;
  bool savesSoftmax = false;

  int runs = 1;
  int warmUpRuns = 0;
  bool skipsChecks = false;
  std::optional<double> epsilon;
  int verbosity = 1;
};

/// Draws the data, runs Kiln on it and compares. The report has "passed" and a one-line "summary".
/// Several threads may call this, each with an arena of its own.
Json run(const Case &command, Arena &arena);

} // namespace kiln::tool::fmha
