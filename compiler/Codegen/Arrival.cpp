#include "compiler/Codegen/Arrival.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

using namespace mlir;

namespace kiln {

// A counter of arrivals needs no zeroing. It holds kStart + n * kStep when n have arrived, and the
// last takes it back to kStart. Whoever finds anything else there puts kStart in its place, and
// arrives again. Other data pass for a count with a chance of count / 2^64, even if they cover only
// a few of its bytes, since a step changes all eight.
constexpr uint64_t kStart = 0xC2B2AE3D27D4EB4F, kStep = 0x9E3779B97F4A7C15;
constexpr uint64_t kInverseStep = 0xF1DE83E19937733D;
static_assert(kStep * kInverseStep == 1);

Int emitArrival(ImplicitLocOpBuilder &b, Value pointer, Int count, StringRef scope,
                OrderedAdd add) {
  using enum LLVM::AtomicOrdering;
  const Int start(b, static_cast<int64_t>(kStart), 64), step(b, static_cast<int64_t>(kStep), 64);
  const Int expected = count.max(1).toI64();
  auto arrivalsIn = [&](Int held) { return (held - start) * kInverseStep; };
  auto isCount = [&](Int held) { return arrivalsIn(held).within(expected); };
  auto clean = [&](Int first) {
    scf::WhileOp::create(
        b, b.getI64Type(), Value(first),
        [&](OpBuilder &, Location, ValueRange held) {
          scf::ConditionOp::create(b, !isCount({b, held[0]}), held);
        },
        [&](OpBuilder &, Location, ValueRange held) {
          Value outcome = LLVM::AtomicCmpXchgOp::create(b, pointer, held[0], start, monotonic,
                                                        monotonic, scope);
          Int found(b, LLVM::ExtractValueOp::create(b, outcome, 0));
          scf::YieldOp::create(b, Value(found.equals(held[0]).select(start, found)));
        });
  };

  const Int found = add(step);
  auto counted = scf::IfOp::create(
      b, isCount(found), [&](OpBuilder &, Location) { scf::YieldOp::create(b, Value(found)); },
      [&](OpBuilder &, Location) {
        clean(found + step);
        scf::YieldOp::create(b, Value(add(step)));
      });
  const Int isLast = arrivalsIn({b, counted.getResult(0)}).equals(expected - 1);
  scf::IfOp::create(b, isLast, [&](OpBuilder &, Location) {
    LLVM::AtomicRMWOp::create(b, LLVM::AtomicBinOp::add, pointer, expected * (0 - kStep), monotonic,
                              scope);
    scf::YieldOp::create(b);
  });
  return isLast;
}

void emitWait(ImplicitLocOpBuilder &b, Int count, function_ref<Int()> look,
              function_ref<void()> idle) {
  scf::WhileOp::create(
      b, TypeRange(), ValueRange(),
      [&](OpBuilder &, Location, ValueRange) {
        scf::ConditionOp::create(b, look().within(count.max(0).toI64()), ValueRange());
      },
      [&](OpBuilder &, Location, ValueRange) {
        if (idle)
          idle();
        scf::YieldOp::create(b);
      });
}

} // namespace kiln
