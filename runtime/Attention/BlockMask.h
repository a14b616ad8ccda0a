// A block mask's lists, and the use of kernels_src/block_mask.tile that builds them.
#pragma once

#include "runtime/Attention/Modules.h"
#include "runtime/Attention/Operands.h"

namespace kiln::attention {

/// Whose blocks a list holds: those of the keys for each block of queries, or the other way round.
enum class Listed : uint8_t { Keys, Queries };

/// Adds the hook by which a kernel walks over those blocks.
void addBlockHook(nlohmann::json &constants, const Recipe &recipe, Listed listed);

Module blockMaskBuilder(const Recipe &recipe, Listed listed);

/// `given` has the counts and indices of the partial blocks, and then those of the full ones.
BlockLists takeBlockLists(const Recipe &recipe, const Shape &shape, Listed listed,
                          const std::array<const kiln_tensor *, 4> &given);
BlockLists takeKeyBlocks(const Recipe &recipe, const Shape &shape,
                         const kiln_plan_arguments &arguments);

} // namespace kiln::attention
