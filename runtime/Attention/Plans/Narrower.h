// `precision`: from a call in a wider dtype to the tensors of the same call in e4m3.
//
// The keys lose a centre on the way, which shifts all of a row's scores alike. If an option would
// notice, the kernels that multiply undo that. Otherwise only the lse and `highest` need it back.
#pragma once

#include "runtime/Attention/Run/Launches.h"
#include "runtime/Attention/Run/Problem.h"

namespace kiln::attention {

/// The copies: the caller's kiln_narrowed, or else parts of the workspace.
struct Narrowed {
  /// The caller's join `operands`, to be compared with them.
  Narrowed(Operands &operands, const Options &options, const Shape &shape,
           const Arguments &arguments, Workspace &workspace, Operands::Use use);

  /// From here on, kernels get these in place of q, k and v.
  void replaceInputs(Operands &operands) const;

  std::array<Tensor, 3> values; ///< Of q, k and v.
  std::array<Descale, 3> descales;
  Tensor centres, shifts;
};

/// Given `narrowed`, backward has no q, k and v. These have their shapes, and no data.
class StandIns {
public:
  explicit StandIns(const Arguments &given);
  StandIns(const StandIns &) = delete;
  StandIns &operator=(const StandIns &) = delete;

  Arguments arguments;

private:
  std::array<kiln_tensor, 3> inputs;
};

/// A use of attention_narrow.tile.
class Narrower {
public:
  /// The one that finds the centres, and then those for q, k and v.
  static std::vector<Module> modules(const nlohmann::json &attention);

  explicit Narrower(Loader &loader)
      : steps{loader.next(), loader.next(), loader.next(), loader.next()} {}

  void add(Launches &launches, const Operands &problem, const Options &options, const Shape &shape,
           const Narrowed &narrowed) const;

private:
  std::array<Step, 4> steps;
};

} // namespace kiln::attention
