// A block mask's lists, and the use of block_mask.tile that builds them.
#pragma once

#include "runtime/Attention/Modules.h"
#include "runtime/Attention/Run/Problem.h"

namespace kiln::attention {

/// Whose blocks a list holds: those of the keys for each block of queries, or the other way round.
enum class Listed : uint8_t { Keys, Queries };

/// Adds the hook by which a kernel walks over those blocks.
void addBlockHook(nlohmann::json &constants, const Configuration &configuration, Listed listed);

/// The kernel that writes the lists for one that walks over them.
Module blockMaskBuilder(const Module &walker, Listed listed);

/// `given` has the counts and indices of the partial blocks, and then those of the full ones. Lists
/// that are to be built, and are not given, lie in the workspace.
void provideBlockLists(Operands &operands, const Options &options, const Shape &shape,
                       Listed listed, const std::array<const kiln_tensor *, 4> &given,
                       Workspace &workspace);
void provideKeyBlocks(Operands &operands, const Options &options, const Shape &shape,
                      const Arguments &arguments, Workspace &workspace);

} // namespace kiln::attention
