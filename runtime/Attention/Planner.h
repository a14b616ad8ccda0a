// From a call to the options of its plan: what its tensors say, and the kernels that suit it.
//
// The planner reads only shapes, strides and addresses, never a device's memory. So it needs no
// device, and its choices stay right when a CUDA graph is replayed at other lengths.
#pragma once

#include "runtime/Attention/Options.h"

namespace kiln::attention {

/// Fills in whatever `given` leaves zero.
Options planForward(const kiln_plan_options &given, const Arguments &arguments);

struct BackwardOptions {
  Options forward;
  kiln_backward_options backward; ///< Its `forward` is not used.
  bool prefersOnePass = false;
  bool cutsGroups = false;
};

BackwardOptions planBackward(const kiln_plan_options &given, kiln_backward_options backward,
                             const Arguments &forward, const kiln_backward_arguments &arguments);

} // namespace kiln::attention
