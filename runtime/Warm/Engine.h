// What warm-up is told: a model's kinds of layer, and the limits of the engine that serves it.
#pragma once

#include <vector>

#include "runtime/Attention/Option.h"

namespace kiln::warm {

/// As kiln_layer.
struct Layer {
  attention::Values options;
  int32_t heads;
  int32_t kvHeads = 0;
  uint32_t keyLayouts = 0;
};

struct Engine : kiln_engine {
  std::vector<int32_t> pageSizes;
};

} // namespace kiln::warm
