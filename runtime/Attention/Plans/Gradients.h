// The kernels that give attention's gradients: kernels_src/backward/.
//
// The first two leave two terms for each query. From those, one gives the gradients of q and the
// bias, one or two those of k and v, and one that of the sinks. Only those that are wanted run.
// One pass may stand in for those of q, k and v: QuerySums.h.
// Or one more may finish those of k and v: GroupParts.h.
// Those for q, k and v each have a twin, which works in their place if an lse is huge. None of
// these needs another, so they run side by side. In fp8, two more may come between, which write
// digests. If a block mask is to be built, that comes before them all.
#pragma once

#include "runtime/Attention/Plans/Digests.h"
#include "runtime/Attention/Plans/GroupParts.h"
#include "runtime/Attention/Plans/QuerySums.h"
#include "runtime/Attention/Run/Launches.h"
#include "runtime/Attention/Run/Problem.h"

namespace kiln::attention {

/// All that is compiled into a plan of the backward pass.
struct BackwardConfiguration {
  bool wants(kiln_gradient gradient) const { return (gradients & gradient) != 0; }
  /// Whether out_gradient comes in a wider dtype than the kernels multiply in.
  bool quantizesIncoming() const;
  /// Whether the kernel for queries also sums the gradients of k and v, by atomics.
  bool scatters() const;
  /// Its dtype in those kernels.
  kiln_dtype multipliedIncoming() const;

  auto operator<=>(const BackwardConfiguration &) const = default;

  Configuration forward;
  uint32_t gradients;
  kiln_dtype incomingDtype;
  Descaling incomingDescaling;
  bool narrowsAgain; ///< Under `precision`, if forward's copies are not given.
  bool hasCentres;   ///< Those that were taken from the keys have a share in the gradient of q.
  bool prefersOnePass, cutsGroups;
};

class GradientKernels {
public:
  static std::vector<Module> modules(const BackwardConfiguration &configuration, Target target);

  /// Whether one kernel with these constants can give the gradients of both k and v.
  static bool areJoint(const nlohmann::json &common, Target target);
  static bool areJointEverywhere(const nlohmann::json &common);
  /// The one or two variants of that kernel which give those that are wanted.
  static std::vector<Module> keysModules(const Module &keys, bool ofKeys, bool ofValues,
                                         Target target);

  /// Those that go with one that gives gradients.
  static Module rowsModule(const nlohmann::json &common, const std::string &outDtype);
  static Module totalsModule(const Module &gradients);
  static Module twinForHugeRows(Module gradients);

  GradientKernels(const BackwardConfiguration &configuration, Target target, Loader &loader);

  /// Null past the last one.
  const kiln_image *image(size_t index) const;
  /// Whether they add to the gradients of what a mod captures.
  bool learn() const { return anyLearns; }

  /// Finds room for what they pass to one another, beside the row terms.
  void provide(Operands &operands, const Options &options, const Shape &shape,
               Workspace &workspace) const;
  /// The most room that their partial sums need, for a q of these extents.
  void carveSums(Workspace &workspace, const Options &options, int64_t batch, int64_t queries,
                 int64_t heads) const;

  void add(Launches &launches, Operands &operands, const Options &options,
           const Shape &shape) const;

private:
  /// Which tensor a kernel's tickets are dealt over.
  enum class Walk : uint8_t { Queries, Keys, Sinks, BlockMask, Parts };

  struct Walker {
    Walk walk;
    Step step;
    int64_t block;
    bool isIndependent;
  };

  using Walks = std::vector<std::pair<Walk, Module>>;
  static Walks walks(const BackwardConfiguration &configuration, Target target);

  std::vector<Walker> walkers;
  Digests digests;
  std::optional<GroupParts> groupParts;
  bool anyLearns = false, isOnePass = false;
};

} // namespace kiln::attention
