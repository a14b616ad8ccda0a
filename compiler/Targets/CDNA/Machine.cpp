#include "compiler/Targets/CDNA/Machine.h"

#include "compiler/Dialect/Pipe/Pipe.h"
#include "mlir/Dialect/LLVMIR/ROCDLDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace kiln::lanes;

namespace kiln::amd {

void onlyIf(ImplicitLocOpBuilder &b, Int active, function_ref<void()> body) {
  OpBuilder::InsertionGuard guard(b);
  if (!matchPattern(active, m_One()))
    b.setInsertionPointToStart(scf::IfOp::create(b, active).thenBlock());
  body();
}

namespace {

constexpr int kWaveLanes = 64;
constexpr unsigned kConstantSpace = 4, kPrivateSpace = 5;
constexpr int kWidestLoad = 16;

class RocdlMachine final : public Machine {
public:
  explicit RocdlMachine(ImplicitLocOpBuilder &b) : Machine(b, kWaveLanes, kPrivateSpace) {}

  LLVM::LLVMFuncOp beginKernel(StringRef name) override {
    declareZeros();
    auto type = LLVM::LLVMFunctionType::get(LLVM::LLVMVoidType::get(b.getContext()),
                                            pointerTo(kConstantSpace));
    auto function = LLVM::LLVMFuncOp::create(b, name, type);
    b.setInsertionPointToStart(function.addEntryBlock(b));
    return function;
  }

  void endKernel(LLVM::LLVMFuncOp function, int threads, int argumentBytes) override {
    function->setAttr("rocdl.kernel", b.getUnitAttr());
    function->setAttr("rocdl.flat_work_group_size",
                      b.getStringAttr(Twine(threads) + "," + Twine(threads)));
    auto block = LLVM::LLVMArrayType::get(b.getI8Type(), argumentBytes);
    function.setArgAttr(0, LLVM::LLVMDialect::getByRefAttrName(), TypeAttr::get(block));
    function.setArgAttr(0, LLVM::LLVMDialect::getAlignAttrName(), b.getI64IntegerAttr(8));
  }

  Int thread() override { return {b, ROCDL::ThreadIdXOp::create(b, word())}; }
  Int block() override { return {b, ROCDL::BlockIdXOp::create(b, word())}; }

  /// The first of the hidden arguments, from version 5 of the code object on.
  Int blocks() override {
    Value hidden = intrinsic("llvm.amdgcn.implicitarg.ptr", pointerTo(kConstantSpace), {});
    return {b, LLVM::LoadOp::create(b, word(), hidden)};
  }

  Value approximate(Operation *op, ValueRange operands) override {
    if (isa<math::Exp2Op>(op))
      return exp2(operands.front());
    return isa<math::TanhOp>(op) ? tanh(operands.front()) : Value();
  }

  Registers roundToFp8(Type fp8, Value low, Value high) override {
    low = saturate(low, fp8), high = saturate(high, fp8);
    Value old = LLVM::PoisonOp::create(b, word());
    Value pair = isE5m2(fp8)
                     ? ROCDL::CvtPkBf8F32Op::create(b, word(), low, high, old, false).getRes()
                     : ROCDL::CvtPkFp8F32Op::create(b, word(), low, high, old, false).getRes();
    return unpack(b, unpack(b, pair, b.getI16Type()).front(), b.getI8Type());
  }

  Registers widenFp8(Type fp8, Value low, Value high) override {
    Value pair = arith::ExtUIOp::create(b, word(), pack(b, low, high));
    auto widen = [&](int byte) -> Value {
      if (isE5m2(fp8))
        return ROCDL::CvtF32Bf8Op::create(b, b.getF32Type(), pair, byte);
      return ROCDL::CvtF32Fp8Op::create(b, b.getF32Type(), pair, byte);
    };
    return {widen(0), widen(1)};
  }

  /// An inactive lane reads zeros that lie in the code object. A branch would have the wave wait
  /// for each load before it started the next.
  Value load(Type type, Int address, Int active) override {
    Value from =
        arith::SelectOp::create(b, active, global(address), LLVM::AddressOfOp::create(b, zeros));
    auto loaded = LLVM::LoadOp::create(b, heldAs(type), from, pipe::bytesOf(type));
    loaded.setInvariant(true); // No kernel reads what it has written.
    return loaded;
  }

  void store(Value value, Int address, Int active) override {
    onlyIf(b, active, [&] {
      LLVM::StoreOp::create(b, value, global(address), pipe::bytesOf(value.getType()));
    });
  }

  void combine(LLVM::AtomicBinOp how, Value value, Int address, Int active) override {
    onlyIf(b, active, [&] { atomic(how, global(address), value); });
  }

  Int increment(Value counter, Int active) override {
    auto draw = [&](OpBuilder &, Location) {
      scf::YieldOp::create(b, atomic(LLVM::AtomicBinOp::add, counter, Int(b, 1)));
    };
    auto pass = [&](OpBuilder &, Location) { scf::YieldOp::create(b, Value(Int(b, 0))); };
    return {b, scf::IfOp::create(b, active, draw, pass).getResult(0)};
  }

  Int addInOrder(Value pointer, Int amount) override {
    return {b, LLVM::AtomicRMWOp::create(b, LLVM::AtomicBinOp::add, pointer, amount,
                                         LLVM::AtomicOrdering::acq_rel, deviceScope())};
  }

  StringRef deviceScope() const override { return "agent"; }

  void syncBlock() override { ROCDL::BarrierOp::create(b); }
  void syncWarp() override {}

  Int anyLane(Int condition) override {
    return !Int(b, ROCDL::BallotOp::create(b, b.getI64Type(), condition)).equals(0);
  }

  Value exchangeLanes(Value value, int distance) override {
    Int source = (thread() % kWaveLanes ^ distance) * 4;
    return byWords(b, value, [&](Value own) {
      Value bits = b.createOrFold<arith::BitcastOp>(word(), own);
      return b.createOrFold<arith::BitcastOp>(own.getType(),
                                              ROCDL::DsBpermuteOp::create(b, word(), source, bits));
    });
  }

  Int uniform(Int value) override { return {b, ROCDL::ReadfirstlaneOp::create(b, word(), value)}; }

private:
  static bool isE5m2(Type fp8) { return tile::spell(fp8) == "e5m2"; }

  Type word() { return b.getI32Type(); }
  Type pointerTo(unsigned space) { return LLVM::LLVMPointerType::get(b.getContext(), space); }
  Value global(Int address) {
    return LLVM::IntToPtrOp::create(b, pointerTo(kGlobalSpace), Value(address));
  }
  Value real(double number) {
    return arith::ConstantOp::create(b, b.getFloatAttr(b.getF32Type(), number));
  }

  Value intrinsic(StringRef name, Type type, ValueRange operands) {
    return LLVM::CallIntrinsicOp::create(b, type, b.getStringAttr(name), operands).getResult(0);
  }

  void declareZeros() {
    constexpr StringLiteral kName = "kiln.zeros";
    zeros = cast<ModuleOp>(b.getBlock()->getParentOp()).lookupSymbol<LLVM::GlobalOp>(kName);
    if (!zeros)
      zeros = LLVM::GlobalOp::create(b, LLVM::LLVMArrayType::get(b.getI8Type(), kWidestLoad),
                                     /*isConstant=*/true, LLVM::Linkage::Internal, kName,
                                     b.getStringAttr(std::string(kWidestLoad, '\0')), kWidestLoad,
                                     kGlobalSpace);
  }

  Value atomic(LLVM::AtomicBinOp how, Value pointer, Value value) {
    return LLVM::AtomicRMWOp::create(b, how, pointer, value, LLVM::AtomicOrdering::monotonic,
                                     deviceScope());
  }

  Value exp2(Value x) { return ROCDL::ROCDLExp2::create(b, x.getType(), x); }

  Value where(arith::CmpFPredicate how, Value x, Value limit, Value then, Value otherwise) {
    return arith::SelectOp::create(b, arith::CmpFOp::create(b, how, x, limit), then, otherwise);
  }

  /// 1 - 2 / (exp(2x) + 1), or where that would cancel, x - x^3 / 3.
  Value tanh(Value x) {
    Value power = exp2(arith::MulFOp::create(b, x, real(2 * llvm::numbers::log2e)));
    Value part = ROCDL::ROCDLRcp::create(b, x.getType(), arith::AddFOp::create(b, power, real(1)));
    Value far = math::FmaOp::create(b, part, real(-2), real(1));
    Value square = arith::MulFOp::create(b, x, x);
    Value near = math::FmaOp::create(b, arith::MulFOp::create(b, x, real(-1.0 / 3)), square, x);
    return where(arith::CmpFPredicate::OLT, square, real(0x1p-8), near, far);
  }

  /// The instruction would overflow to NaN or infinity. NaN stays.
  Value saturate(Value x, Type fp8) {
    double largest =
        APFloat::getLargest(cast<FloatType>(fp8).getFloatSemantics()).convertToDouble();
    Value clamped = intrinsic("llvm.amdgcn.fmed3", x.getType(), {x, real(-largest), real(largest)});
    return where(arith::CmpFPredicate::ORD, x, x, clamped, x);
  }

  LLVM::GlobalOp zeros;
};

} // namespace

std::unique_ptr<Machine> makeMachine(ImplicitLocOpBuilder &b) {
  return std::make_unique<RocdlMachine>(b);
}

} // namespace kiln::amd
