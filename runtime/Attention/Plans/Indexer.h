// Picking each query's keys for sparse attention, as a use of the kernels in sparse/.
#pragma once

#include "runtime/Attention/Run/Status.h"
#include "runtime/Attention/Run/Step.h"

namespace kiln::attention {

/// Immutable, so threads may share it.
class IndexPlan {
public:
  explicit IndexPlan(const kiln_index_options &options)
      : IndexPlan(options, Loader(modules(options), options.device)) {}

  static std::vector<Module> modules(const kiln_index_options &options);

  void run(const kiln_index_arguments &arguments, const kiln_launch_options &options) const;

private:
  IndexPlan(const kiln_index_options &options, Loader loader);

  /// Gives the count of sequences.
  int64_t takeQueries(Operands &operands, const kiln_index_arguments &given) const;
  void takeKeys(Operands &operands, const kiln_index_arguments &given, int64_t batch) const;

  kiln_index_options planned;
  Step scorer, selector;
  Status status;
  int64_t queriesInTicket, keysInTicket;
};

} // namespace kiln::attention
