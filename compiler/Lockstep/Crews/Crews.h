// In a crew each member is one warp, which holds whole tiles and meets the others only to pool them
// and to arrive. Such tiles have few rows, so a dot is swapped: its right operand gives `mma.sync`
// the 16 rows, and its left one the 8 columns. With g = lane / 4 and t = lane % 4, a lane holds
//
//     of the result          rows 2t and 2t + 1, and runs of columns by g
//     of the right operand   the same columns, and runs of the depth by t
//     of the left operand    row g, and the same depth
//
// The instruction does not care which columns or depth those are, so the runs are as long as one
// load. Within a loop, each warp brings its right operands through rings of its own. Loads straight
// into registers would be limited by the L1 cache, which stays small after a kernel that used much
// shared memory.
#pragma once

#include "compiler/Lockstep/Lowering/Emitter.h"

namespace kiln::lockstep {

constexpr pipe::Digit kByGroup{8, 4}, kWithinGroup{4, 1}; ///< g and t.

/// Checks that the kernel suits a crew, and gives it the patterns of its layouts.
mlir::LogicalResult prepareForCrew(mlir::func::FuncOp kernel);

/// What each member needs of its own shared memory to pool a tile.
int poolBytes(tile::PoolOp op);

// Divisions.cpp
void lower(Emitter &e, mlir::arith::FloorDivSIOp op);
void lower(Emitter &e, mlir::arith::CeilDivSIOp op);

// Lowering.cpp
void lower(Emitter &e, tile::DotOp op);
void lower(Emitter &e, tile::TransposeOp op);
void lower(Emitter &e, tile::PoolOp op);

} // namespace kiln::lockstep
