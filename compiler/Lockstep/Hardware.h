// GPUs without TMA have no use for roles. All the warps of a block run one program, fill its rings
// together, and meet at barriers; other blocks on the multiprocessor fill the gaps. A target of
// this kind supplies only what is below.
#pragma once

#include <memory>

#include "compiler/Lanes/Machine.h"
#include "compiler/Target.h"
#include "compiler/Transforms/Feeder.h"

namespace kiln::lockstep {

class Emitter;

constexpr int kLineBytes = 128; ///< One word from each bank of shared memory.
constexpr int kLanesInRow = 8;  ///< Of those that fill a ring.
constexpr int kStripRows = 16;  ///< What a warp multiplies at a time.

inline int bufferBytes(mlir::RankedTensorType tile) {
  return static_cast<int>(llvm::alignTo(tile.getNumElements() * pipe::bytesOf(tile), kLineBytes));
}

/// Whether shared memory ends with a line in which one thread tells the block something. If not, it
/// does that only between tickets, in the first word.
inline bool hasNoticeLine(mlir::func::FuncOp kernel) {
  return tile::crewOf(kernel) > 1 || holds<tile::ArriveOp>(kernel);
}

class Hardware {
public:
  static const Hardware &of(mlir::Operation *op);
  virtual ~Hardware() = default;

  /// How a warp holds an accumulator: the rows of a strip, and a run of columns that repeats.
  virtual llvm::SmallVector<pipe::Digit> stripDigits() const = 0;
  virtual llvm::SmallVector<pipe::Digit> columnDigits() const = 0;
  /// A dot goes in steps of so many columns, and so many elements of its depth.
  virtual int columnStep() const = 0;
  virtual int depthStep(int elementBytes) const = 0;
  /// Whether a left operand in fp8 lies in registers in another order than in memory.
  virtual bool reordersFp8() const = 0;

  /// What a thread copies at a time, and the swizzle never splits.
  virtual int pieceBytes(int elementBytes) const = 0;
  /// The bits of an offset within a line that this bit of the row's number flips.
  virtual int swizzle(int rowBit, int panelRowBytes, int elementBytes) const = 0;

  virtual std::unique_ptr<lanes::Machine> machine(mlir::ImplicitLocOpBuilder &b) const = 0;
  virtual std::unique_ptr<Emitter> emitter(lanes::Machine &machine,
                                           mlir::func::FuncOp kernel) const = 0;

  /// Whether a tile can move between a view and shared memory in pieces.
  bool movesInPieces(mlir::RankedTensorType tile, const tile::Access &access) const;
};

const Hardware &ampere();
const Hardware &cdna();

} // namespace kiln::lockstep
