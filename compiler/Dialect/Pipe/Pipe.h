#pragma once

#include "compiler/Dialect/Tile/Tile.h"

namespace kiln::pipe {

constexpr int kWarpThreads = 32;
constexpr int kWarpgroupThreads = 128;
constexpr int kWarpgroupWarps = 4;
constexpr int kWarpgroupRows = 64; ///< Of a matrix instruction's result, 16 to a warp.
constexpr int kRelayParts = 2;
constexpr int kFewestRegisters = 24; ///< That a thread can be left with.

/// One digit of a `SpreadAttr`.
struct Digit {
  static constexpr int kStretchy = 0;

  int size = 1;
  int threadStride = 0; ///< Zero for a digit that picks a register.

  bool picksRegister() const { return threadStride == 0; }
  /// Where a warp has 64 lanes, no digit of those has a stride as large as this.
  bool picksWarp() const { return threadStride >= kWarpThreads; }
  bool operator==(const Digit &) const = default;
};

// NOLINTNEXTLINE(readability-identifier-naming): LLVM looks for this name.
inline llvm::hash_code hash_value(Digit digit) {
  return llvm::hash_combine(digit.size, digit.threadStride);
}

} // namespace kiln::pipe

#include "compiler/Dialect/Pipe/PipeDialect.h.inc"
#define GET_ATTRDEF_CLASSES
#include "compiler/Dialect/Pipe/PipeAttrs.h.inc"
#define GET_TYPEDEF_CLASSES
#include "compiler/Dialect/Pipe/PipeTypes.h.inc"
#define GET_OP_CLASSES
#include "compiler/Dialect/Pipe/PipeOps.h.inc"

namespace kiln::pipe {

// What the schedule and the target say of a kernel, as attributes of its function.
constexpr llvm::StringLiteral kWarpgroupsAttr = "pipe.warpgroups"; ///< How many hold tiles.
/// The fewest registers that a thread of the producers keeps.
constexpr llvm::StringLiteral kProducerRegistersAttr = "pipe.producer_registers";
/// Warpgroups share each tile by columns, and not by rows.
constexpr llvm::StringLiteral kSplitColumnsAttr = "pipe.split_columns";
/// So many more warpgroups take the dots of stage 1 and all that follows from them, by columns.
constexpr llvm::StringLiteral kLateWarpgroupsAttr = "pipe.late_warpgroups";
/// How many registers each of their threads has.
constexpr llvm::StringLiteral kLateRegistersAttr = "pipe.late_registers";
constexpr llvm::StringLiteral kTurnsAttr = "pipe.turns";
constexpr llvm::StringLiteral kStridedTicketsAttr = "pipe.strided_tickets";
/// A block draws its next ticket when this many steps of the present one are still to be loaded.
constexpr llvm::StringLiteral kTicketLeadAttr = "pipe.ticket_lead";
/// How many exponentials each thread takes under a dot of stage 1, before it waits for that to end.
constexpr llvm::StringLiteral kHeadStartAttr = "pipe.head_start";
/// An fp8 dot that is added to a total computes at most so many of its columns at a time.
constexpr llvm::StringLiteral kPromotedColumnsAttr = "pipe.promoted_columns";
/// Dots whose operands both come from memory load at most so much of their depth at a time.
constexpr llvm::StringLiteral kSliceDepthAttr = "pipe.slice_depth";
/// Three patterns: the rows and the columns of the matrix instruction's accumulator, and the rows
/// of a tile as the threads that fill a ring take them.
constexpr llvm::StringLiteral kFragmentAttr = "pipe.fragment";
/// So many blocks must fit on a multiprocessor, which limits their registers.
constexpr llvm::StringLiteral kResidentsAttr = "pipe.residents";
/// What allocation leaves: the bytes of shared memory in all.
constexpr llvm::StringLiteral kSharedBytesAttr = "pipe.shared_bytes";
/// On a view argument: the depth of the rings that it fills, or that are poured into it.
constexpr llvm::StringLiteral kDepthAttr = "pipe.depth";
/// On a view argument: its tiles are read into registers before they are a dot's left operand.
constexpr llvm::StringLiteral kInRegistersAttr = "pipe.in_registers";
/// On a view argument: what is loaded of it will not be loaded again, so caches may drop it first.
constexpr llvm::StringLiteral kReadOnceAttr = "pipe.read_once";

/// On a loop: it only passes slots on, in the steps that other warpgroups have work in.
constexpr llvm::StringLiteral kPassingAttr = "pipe.passing";

/// On a lowered op: the matrix instruction that it will become, if its name does not say.
constexpr llvm::StringLiteral kInstructionAttr = "kiln.instruction";

/// One of the counts above.
inline int countOf(mlir::Operation *kernel, llvm::StringRef name, int otherwise = 0) {
  auto count = kernel->getAttrOfType<mlir::IntegerAttr>(name);
  return count ? static_cast<int>(count.getInt()) : otherwise;
}

inline int warpgroupsOf(mlir::Operation *kernel) { return countOf(kernel, kWarpgroupsAttr); }
inline int residentsOf(mlir::Operation *kernel) { return countOf(kernel, kResidentsAttr, 1); }

/// What the schedule says of a view.
mlir::Attribute scheduled(mlir::Value view, llvm::StringRef name);
/// Of the rings between `access` and its view. Null leaves it to allocation.
mlir::IntegerAttr scheduledDepth(auto access) {
  return llvm::cast_or_null<mlir::IntegerAttr>(scheduled(access.getView(), kDepthAttr));
}

/// Of a scalar, or of one element of a tile, in memory.
inline int bytesOf(mlir::Type type) {
  return static_cast<int>(llvm::divideCeil(getElementTypeOrSelf(type).getIntOrFloatBitWidth(), 8));
}

/// The tile that a value is, or that it holds as a ring, slot, shared tile or pending dot.
mlir::RankedTensorType tileOf(mlir::Value value);

/// A ring's tile without its rows of ones.
inline mlir::RankedTensorType filledTileOf(mlir::Value ring) {
  llvm::SmallVector<int64_t> shape(tileOf(ring).getShape());
  shape.front() -= ring.getDefiningOp<RingOp>().getOnes();
  return tileOf(ring).clone(shape);
}

/// Whether a ring's tiles are only on their way to another ring.
inline bool isStaging(mlir::Operation *ring) {
  return llvm::any_of(ring->getUsers(), llvm::IsaPred<RingOp>);
}

/// Whether a shared tile is only passing from one layout to another. It is then read at once, so
/// all such tiles can take turns in one buffer.
inline bool isPassing(mlir::Operation *op) {
  return llvm::isa<ShareOp>(op) && llvm::all_of(op->getUsers(), llvm::IsaPred<ReadOp>);
}

SpreadAttr spreadOf(mlir::RankedTensorType tile, int64_t axis);
/// One for each axis, and so none for a scalar.
llvm::SmallVector<SpreadAttr> spreadsOf(mlir::Value value);

/// Deals `size` positions out to the lanes of one warp, in turn, and a few more to fill the last
/// turn.
SpreadAttr acrossLanes(mlir::MLIRContext *context, int size);

/// As `stretch`, for a pattern `<?, n by s, run>`. The run is cut short first, to keep all lanes
/// busy.
SpreadAttr stretchInRuns(SpreadAttr pattern, int size);

/// How many of a tile's elements each thread holds.
int registersOf(mlir::RankedTensorType tile);

/// For each of a thread's elements of a window, which of its own of the source that is. Nothing if
/// some lie in other threads.
std::optional<llvm::SmallVector<int>> registersOf(tile::WindowOp window);

/// The type of a tile with this layout, which implies its shape.
mlir::RankedTensorType laidOut(mlir::Type element, llvm::ArrayRef<SpreadAttr> spreads);
/// Gives a tile such a type, and with it the constant or the dot in flight that it comes from.
void setTileType(mlir::Value tile, mlir::RankedTensorType type);

} // namespace kiln::pipe
