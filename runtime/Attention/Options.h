// A plan's options, once every choice is made.
#pragma once

#include "runtime/Attention/Configuration.h"

namespace kiln::attention {

/// What a plan can be told beyond kiln_plan_options.
struct Extras {
  bool isDelayed = false; ///< Its plan then supplies the operands that delayed scaling adds.
  /// q and k are given whole, with qv and v as their first value_dim columns.
  bool isLatent = false;
  bool hasPlainResults = false; ///< They are not strided, even if the inputs are.
  int32_t decodeRows = 0;   ///< If not zero, attention_decode attends, in tiles of so many rows.
  bool turnsValues = false; ///< v is in fp8, and is transposed once before the kernel that attends.
  bool tilesBias = false;   ///< The bias is loaded in bulk.
  bool hasFewKeys = false;  ///< A tile of queries takes only a few steps.
};

/// Checked, with defaults filled in and nothing borrowed.
struct Options : Values, Extras {
  explicit Options(const Values &given, Extras extras = {});

  bool hasPages() const { return key_layout >= KILN_LAYOUT_BLOCK_TABLE; }
  /// Whether the kernels multiply in fp8.
  bool isInFp8() const;
  void expectBackward() const;

  float factor; ///< The scale.
  Configuration compiled{};

private:
  void checkNumbers();
  void checkTypes();
  void checkPrecision() const;
  void checkPicks();
  void checkServing();
  void configure();
  void checkBlockMask() const;
};

} // namespace kiln::attention
