#pragma once

#include "compiler/Lanes/Emitter.h"
#include "compiler/Lockstep/Hardware.h"

namespace kiln::lockstep {

using namespace lanes;

/// One thread's part of a fill.
struct Piece {
  Int from;
  Int valid; ///< How many of its bytes are in the view, or whether all are. The rest become zeros.
  Int to;
  Int isOwn; ///< False if it is another thread's, or beyond the tile.
};

/// A slot is its address, a pending dot its result, and a ring a pointer to the address of the slot
/// that was filled last.
class Emitter : public lanes::Emitter {
public:
  Emitter(Machine &machine, mlir::func::FuncOp kernel);

  /// Starts to copy pieces of so many `bytes` from `view`, and gives what `finishCopies` will need.
  virtual Registers startCopies(mlir::Value view, llvm::ArrayRef<Piece> pieces, int bytes) = 0;
  virtual void finishCopies(mlir::ValueRange started) = 0;

  /// A step of a dot's left operand: of the `strip`th 16 rows of this warp, from `depth` on.
  virtual Registers leftOperand(pipe::MmaOp op, int strip, int depth) = 0;
  /// The same of its right one, for a step of columns.
  virtual Registers rightOperand(pipe::MmaOp op, int column, int depth) = 0;
  /// Adds their product to `sums`, which are that strip's and step's, in their layout's order.
  virtual Registers multiply(pipe::MmaOp op, mlir::ValueRange left, mlir::ValueRange right,
                             mlir::ValueRange sums) = 0;

  /// Where the first of this warp's strips of a dot starts. The others follow 64 rows apart.
  Int firstRow(pipe::MmaOp op) const;
  /// A variable of this thread's.
  mlir::Value variable(mlir::Type type);

  /// Each member of a crew has so much shared memory of its own, from its `sharedBase` on.
  int64_t memberBytes() const { return noticeOffset() / crew; }
  int64_t noticeOffset() const {
    return pipe::countOf(kernel, pipe::kSharedBytesAttr) - kLineBytes;
  }

  const Hardware &hardware;
  Int member, blockShared;
  /// The loads and stores that `lowerByAlignment` has tested at once, and what it found.
  llvm::DenseSet<mlir::Operation *> tested;
  bool areTestedWhole = false;
  /// For each ring, the variables that hold what `startCopies` gave.
  llvm::DenseMap<mlir::Value, Registers> inFlight;

private:
  void lowerOp(mlir::Operation *op) override;
};

/// A tile in shared memory, seen from one place in it. It is cut into panels of up to eight pieces
/// a row, within whose lines the pieces are shuffled by their row's number. That is linear in the
/// bits, so each further place costs an immediate offset, and at most one `^`.
class Buffer {
public:
  Buffer(Emitter &e, mlir::RankedTensorType tile, Int address, Int row, Int column);

  /// Below 64, these must share no bits with the first place's row and column.
  Int at(int down, int across) const;

private:
  static constexpr int kRowBits = 5;

  template <typename Number>
  Number offsetOf(Number row, Number column) const;

  int rows, elementBytes, panelColumns;
  std::array<int, kRowBits> flips{};
  Int own;
};

// Buffers.cpp
void lower(Emitter &e, pipe::ShareOp op);
void lower(Emitter &e, pipe::ReadOp op);
/// How many neighbours in a row a thread can move at once.
int runOf(const Emitter &e, mlir::RankedTensorType tile);

// Rings.cpp
void lower(Emitter &e, pipe::RingOp op);
void lower(Emitter &e, pipe::FillOp op);
void lower(Emitter &e, pipe::LandOp op);
void lower(Emitter &e, pipe::AcquireOp op);

// Accesses.cpp
/// Lowers a kernel's body twice if a crew moves rows of strided views: for launches in which all of
/// those are aligned, and for the others. A test beside each load would make it wait for the last.
void lowerByAlignment(Emitter &e);
void lower(Emitter &e, tile::LoadOp op);
void lower(Emitter &e, tile::StoreOp op);

// Dots.cpp
void lower(Emitter &e, pipe::MmaOp op);
void lower(Emitter &e, pipe::AwaitOp op);

} // namespace kiln::lockstep
