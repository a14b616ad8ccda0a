// A ticket of attention_backward_keys walks over all the heads that share its keys. If the keys
// make too few tickets to fill a device, each group of heads is cut into parts. Each part leaves
// gradients of its own in the workspace, and attention_backward_groups adds those in their order.
#pragma once

#include "runtime/Attention/Run/Launches.h"
#include "runtime/Attention/Run/Problem.h"

namespace kiln::attention {

class GroupParts {
public:
  static constexpr int64_t kMostBytes = 64 << 20;

  /// For a kernel that gives the gradients of k or v.
  static Module module(const nlohmann::json &gradients);

  /// `block` is how many keys a ticket of that kernel has.
  GroupParts(Step adder, int64_t block, kiln_device device);

  static void provide(Operands &operands, const Options &options, const Shape &shape,
                      Workspace &workspace);

  /// Has `parted` stand the parts in for the gradients in `whole`, if that pays.
  bool cut(const Operands &whole, Operands &parted, const Options &options,
           const Shape &shape) const;
  /// What follows the kernels that were given those.
  void addSum(Launches &launches, const Operands &whole, const Operands &parted) const;

private:
  int64_t choose(const Options &options, const Shape &shape, int64_t most) const;

  Step adder;
  int64_t block, workers;
};

} // namespace kiln::attention
