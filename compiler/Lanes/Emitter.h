// Lowering for a GPU walks a kernel once and writes a new function: the program of one thread. This
// folder has the part that is the same for all of them.
#pragma once

#include "compiler/Codegen/Arguments.h"
#include "compiler/Dialect/Pipe/Pipe.h"
#include "compiler/Lanes/Machine.h"
#include "mlir/Dialect/UB/IR/UBOps.h"

namespace kiln::lanes {

/// The state that the lowerings of all ops share. Each value of the kernel becomes registers:
///
///     a scalar         itself; here and in tiles, fp8 is held as i8
///     a tile           this thread's elements, in its layout's order
///     a shared tile    its address
///
/// and for the rest, what its target chooses.
class Emitter {
public:
  /// Begins the new function where the machine's builder stands. `otherWarps` come before the
  /// workers.
  Emitter(Machine &machine, mlir::func::FuncOp kernel, int otherWarps);
  virtual ~Emitter() = default;

  /// Lowers all of a block but its terminator.
  void lowerBlock(mlir::Block &block);
  /// Ends the function, which takes the kernel's place.
  void finish();

  Registers registers(mlir::Value value) const { return lowered.at(value); }
  Int integer(mlir::Value scalar) const { return {b, registers(scalar).front()}; }
  void define(mlir::Value value, mlir::ValueRange registers) { lowered[value] = registers; }

  Int constant(int64_t value) const { return {b, value}; }
  Int sharedAddress(mlir::IntegerAttr offset) const { return sharedBase + offset.getInt(); }
  Parameter &parameterOf(mlir::Value argument);
  Int extentOf(mlir::Value view, int axis) {
    return {b, arguments.extent(parameterOf(view), axis)};
  }

  /// This thread's value of a digit that is the thread's to choose.
  Int digitOf(pipe::Digit digit) const;
  /// Where along an axis this thread's first element lies.
  Int firstPosition(pipe::SpreadAttr spread) const;
  /// Where along an axis each of its elements lies.
  llvm::SmallVector<Int> positions(pipe::SpreadAttr spread) const;
  /// The row and the column in shared memory of each of its elements of a matrix that is read.
  llvm::SmallVector<std::pair<Int, Int>> placesRead(pipe::ReadOp read) const;
  /// Of the threads that these digits do not tell apart, whether this is the first.
  Int holdsFirstCopy(llvm::ArrayRef<pipe::SpreadAttr> spreads) const;
  /// The threads that share each tile. In a crew, each member is one warp.
  int workers() const {
    return (crew > 1 ? 1 : warpgroups * pipe::kWarpgroupWarps) * machine.lanes;
  }

  Machine &machine;
  mlir::ImplicitLocOpBuilder &b;
  mlir::func::FuncOp kernel;
  mlir::LLVM::LLVMFuncOp function;
  Kernel launch;
  ArgumentReader arguments;
  int warpgroups, crew;
  /// A block's first ticket is its own number, unless tickets wait for one another. The block of
  /// that number might then not start until those that wait have ended.
  bool drawsFirstTicket;
  Int sharedBase;
  Int lane;
  Int warp; ///< Counted from the first of the workers.

protected:
  virtual void lowerOp(mlir::Operation *op);

private:
  llvm::DenseMap<mlir::Value, Registers> lowered;
};

// Arithmetic.cpp
void lowerElementwise(Emitter &e, mlir::Operation *op);
void lower(Emitter &e, mlir::arith::ConstantOp op);
void lower(Emitter &e, mlir::ub::PoisonOp op);
void lower(Emitter &e, mlir::arith::AndIOp op);
void lower(Emitter &e, mlir::arith::CmpIOp op);
void lower(Emitter &e, mlir::arith::BitcastOp op);
void lower(Emitter &e, tile::RoundToByteOp op);
void lower(Emitter &e, tile::ArangeOp op);
void lower(Emitter &e, tile::SplatOp op);
void lower(Emitter &e, tile::ExpandOp op);
void lower(Emitter &e, tile::BroadcastOp op);
void lower(Emitter &e, tile::WindowOp op);
void lower(Emitter &e, tile::ReduceOp op);
void lower(Emitter &e, tile::TotalOp op);
void lower(Emitter &e, tile::ScanOp op);
void lower(Emitter &e, tile::AnyRowOp op);
void lower(Emitter &e, pipe::FoldOp op);

// Control.cpp
/// The registers of these values, with narrow elements several to a word; and the way back.
Registers flatten(Emitter &e, mlir::ValueRange values);
void defineFlat(Emitter &e, mlir::ValueRange values, mlir::ValueRange flat);
void lower(Emitter &e, mlir::scf::ForOp op);
void lower(Emitter &e, mlir::scf::IfOp op);
void lower(Emitter &e, mlir::scf::WhileOp op);
/// `draw` takes a number from the kernel's counter, if there is one.
void lower(Emitter &e, pipe::NextTicketOp op,
           llvm::function_ref<Int(mlir::Value counter, Int isGiven)> draw);
/// ptxas unrolls as if producers had as many registers as workers.
void keepRolled(mlir::scf::ForOp loop);
/// A rolled loop from zero that carries nothing.
void emitLoop(Emitter &e, Int end, int step, llvm::function_ref<void(Int)> body);
void emitIf(Emitter &e, Int condition, llvm::function_ref<void()> then,
            llvm::function_ref<void()> otherwise = nullptr);

/// The same, where both arms give values.
Registers emitChoice(Emitter &e, Int condition, llvm::function_ref<Registers()> then,
                     llvm::function_ref<Registers()> otherwise);

// GlobalMemory.cpp
void lower(Emitter &e, tile::ExtentOp op);
void lower(Emitter &e, tile::LoadOp op);
void lower(Emitter &e, tile::StoreOp op);

/// An element of a view, or the part of its address that some axes contribute.
struct Place {
  Int address;
  Int inside;
};

/// `from`, moved along one axis of the view to `offset` past the access's own index.
Place step(Emitter &e, Place from, const tile::Access &access, int axis, mlir::Value offset);

/// The place of each of this thread's elements of a tile whose axes are dealt out by `spreads`.
/// Given only that of the rows, the place where each of its rows starts in the view.
llvm::SmallVector<Place> locate(Emitter &e, const tile::Access &access,
                                llvm::ArrayRef<pipe::SpreadAttr> spreads);

/// An i64 by which tickets work together.
class Counter {
public:
  Counter(Emitter &e, const tile::Access &access);

  Int add(Int amount) const { return e.machine.addInOrder(pointer, amount); }
  /// Each of these is for one thread.
  Int arrive(Int count) const;
  void waitFor(Int count) const;

  Int isInside() const { return place.inside; }

private:
  Emitter &e;
  Place place;
  mlir::Value pointer;
};

/// One element of a `tile.add_in_order`, whose wait is over.
void addOrStore(Emitter &e, mlir::Value element, Place to, Int isFirst);

// Runs.cpp
/// How a matrix that lies along a view's rows moves, `length` neighbours at a time.
struct Runs {
  /// What launches see to. The rest is tested as the kernel runs.
  enum Promise : uint8_t { Nothing, Aligned, Whole };

  int length;
  Promise promise = Nothing;
};

/// Whether each row of a view is made of aligned runs of this length.
Int liesInRuns(Emitter &e, mlir::Value view, int length);
void lower(Emitter &e, tile::LoadOp op, Runs runs);
void lower(Emitter &e, tile::StoreOp op, Runs runs);

} // namespace kiln::lanes
