#include "compiler/Targets/Nvidia/Machine.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using namespace kiln::lanes;

namespace kiln::nvidia {

static std::string constraintOf(Type type) {
  if (type.isF32())
    return "f";
  if (isa<LLVM::LLVMPointerType>(type) || type.isInteger(64))
    return "l";
  return type.isInteger(1) ? "b" : type.isInteger(16) ? "h" : "r";
}

Registers inlinePtx(ImplicitLocOpBuilder &b, StringRef text, PtxOperands operands) {
  SmallVector<Type> types(operands.updates.getTypes());
  llvm::append_range(types, operands.writes);
  Registers inputs(operands.reads);
  llvm::append_range(inputs, operands.updates);

  auto constraints = llvm::map_to_vector(types, [](Type type) { return "=" + constraintOf(type); });
  llvm::append_range(constraints, llvm::map_range(operands.reads.getTypes(), constraintOf));
  for (size_t tied = 0; tied < operands.updates.size(); ++tied)
    constraints.push_back(std::to_string(tied));
  if (!operands.pure)
    constraints.emplace_back("~{memory}");

  Type result = types.empty()       ? Type()
                : types.size() == 1 ? types.front()
                                    : LLVM::LLVMStructType::getLiteral(b.getContext(), types);
  auto op = LLVM::InlineAsmOp::create(b, result, inputs, text, llvm::join(constraints, ","),
                                      !operands.pure, /*is_align_stack=*/false,
                                      LLVM::TailCallKind::None, nullptr, nullptr);
  if (types.size() <= 1)
    return op->getResults();
  return llvm::map_to_vector(llvm::seq(std::ssize(types)), [&](int64_t index) -> Value {
    return LLVM::ExtractValueOp::create(b, op.getRes(), index);
  });
}

std::string operandList(size_t first, size_t count) {
  auto name = [](size_t index) { return "$" + std::to_string(index); };
  return "{" + llvm::join(llvm::map_to_vector(llvm::seq(first, first + count), name), ", ") + "}";
}

//===- Kernels ------------------------------------------------------------------------------===//

LLVM::LLVMFuncOp PtxMachine::beginKernel(StringRef name) {
  auto type = LLVM::LLVMFunctionType::get(LLVM::LLVMVoidType::get(b.getContext()),
                                          LLVM::LLVMPointerType::get(b.getContext()));
  auto function = LLVM::LLVMFuncOp::create(b, name, type);
  b.setInsertionPointToStart(function.addEntryBlock(b));
  return function;
}

void PtxMachine::endKernel(LLVM::LLVMFuncOp function, int threads, int argumentBytes) {
  constexpr int kArgumentAlignment = 64;
  function->setAttr(NVVM::NVVMDialect::getKernelFuncAttrName(), b.getUnitAttr());
  // Together these fix the registers at entry. Without that, ptxas ignores setmaxnreg.
  function->setAttr(NVVM::NVVMDialect::getMaxntidAttrName(), b.getDenseI32ArrayAttr(threads));
  if (!function->hasAttr(NVVM::NVVMDialect::getMinctasmAttrName()))
    function->setAttr(NVVM::NVVMDialect::getMinctasmAttrName(), b.getI32IntegerAttr(1));

  // TMA reads its descriptors from the block where it is, so the block must never be copied.
  auto block = LLVM::LLVMArrayType::get(b.getI8Type(), argumentBytes);
  function.setArgAttr(0, LLVM::LLVMDialect::getByValAttrName(), TypeAttr::get(block));
  function.setArgAttr(0, LLVM::LLVMDialect::getAlignAttrName(),
                      b.getI64IntegerAttr(kArgumentAlignment));
  function.setArgAttr(0, NVVM::NVVMDialect::getGridConstantAttrName(), b.getUnitAttr());
}

void awaitPreviousKernel(ImplicitLocOpBuilder &b) {
  NVVM::GriddepcontrolOp::create(b, NVVM::GridDepActionKind::wait);
}

void allowNextKernel(ImplicitLocOpBuilder &b) {
  NVVM::GriddepcontrolOp::create(b, NVVM::GridDepActionKind::launch_dependents);
}

Int PtxMachine::thread() { return {b, NVVM::ThreadIdXOp::create(b, b.getI32Type())}; }
Int PtxMachine::block() { return {b, NVVM::BlockIdXOp::create(b, b.getI32Type())}; }
Int PtxMachine::blocks() { return {b, NVVM::GridDimXOp::create(b, b.getI32Type())}; }

//===- Arithmetic ---------------------------------------------------------------------------===//

/// NVPTX has no mathematical library, so these are the hardware's own forms.
Value PtxMachine::approximate(Operation *op, ValueRange operands) {
  Type type = operands.empty() ? Type() : operands.front().getType();
  auto intrinsic = [&](StringRef name) {
    return LLVM::CallIntrinsicOp::create(b, type, b.getStringAttr(name), operands).getResult(0);
  };
  if (isa<math::Exp2Op>(op))
    return intrinsic("llvm.nvvm.ex2.approx.ftz");
  if (isa<math::Log2Op>(op))
    return intrinsic("llvm.nvvm.lg2.approx.f");
  if (isa<arith::DivFOp>(op) && type.isF32())
    return intrinsic("llvm.nvvm.div.full");
  if (isa<math::TanhOp>(op))
    return math::TanhOp::create(b, operands.front(), arith::FastMathFlags::afn);
  return {};
}

Registers PtxMachine::roundToFp8(Type fp8, Value low, Value high) {
  std::string text = llvm::formatv("cvt.rn.satfinite.{}x2.f32 $0, $1, $2;", tile::spell(fp8));
  Type pair = b.getI16Type();
  return unpack(b, inlinePtx(b, text, {.writes = pair, .reads = {high, low}, .pure = true})[0],
                b.getI8Type());
}

Registers PtxMachine::widenFp8(Type fp8, Value low, Value high) {
  std::string text = llvm::formatv("cvt.rn.f16x2.{}x2 $0, $1;", tile::spell(fp8));
  Type pair = b.getI32Type();
  return unpack(b,
                inlinePtx(b, text, {.writes = pair, .reads = pack(b, low, high), .pure = true})[0],
                b.getF16Type());
}

/// ptxas makes one instruction of each pair's three.
Value PtxMachine::roundToBytes(ValueRange four) {
  Type word = b.getI32Type();
  auto emit = [&](StringRef text, ValueRange reads) {
    return inlinePtx(b, text, {.writes = word, .reads = reads, .pure = true})[0];
  };
  Value bytes = Int(b, 0);
  for (size_t low : {2, 0}) {
    Value first = emit("cvt.rni.s32.f32 $0, $1;", four[low]);
    Value second = emit("cvt.rni.s32.f32 $0, $1;", four[low + 1]);
    bytes = emit("cvt.pack.sat.u8.s32.b32 $0, $1, $2, $3;", {second, first, bytes});
  }
  return bytes;
}

Value PtxMachine::opaque(Value word) {
  return inlinePtx(b, "", {.updates = word, .pure = true})[0];
}

Value pickBytes(ImplicitLocOpBuilder &b, ValueRange pair, Int which) {
  Type word = b.getI32Type();
  return inlinePtx(b, "prmt.b32 $0, $1, $2, $3;",
                   {.writes = word, .reads = {pair[0], pair[1], which}, .pure = true})[0];
}

Registers operandOf(ImplicitLocOpBuilder &b, ValueRange elements, int columns, int strip,
                    int column) {
  size_t rowLength = columns / 4, inWord = 4 / pipe::bytesOf(elements.front().getType());
  Registers operand;
  for (size_t word = 0; word < 4; ++word) {
    size_t at = (2 * size_t(strip) + word % 2) * rowLength + column / 4 + word / 2 * inWord;
    operand.push_back(packAll(b, elements.slice(at, inWord)));
  }
  return operand;
}

Registers multiplyInWarp(ImplicitLocOpBuilder &b, Type leftType, Type rightType, ValueRange left,
                         ValueRange right, ValueRange sums) {
  std::string text =
      llvm::formatv("mma.sync.aligned.m16n8k{}.row.col.f32.{}.{}.f32 {}, {}, {}, {};",
                    32 / pipe::bytesOf(leftType), tile::spell(leftType), tile::spell(rightType),
                    operandList(0, 4), operandList(4, 4), operandList(8, 2), operandList(10, 4));
  Registers reads(left);
  llvm::append_range(reads, llvm::concat<Value>(right, sums));
  return inlinePtx(b, text, {.writes = sums.getTypes(), .reads = reads});
}

//===- Memory -------------------------------------------------------------------------------===//

static int bitsInMemory(Type type) { return 8 * pipe::bytesOf(type); }

/// The integer type of the register that carries a value to and from memory.
static Type carrierOf(Type type) {
  return IntegerType::get(type.getContext(), std::max(type.getIntOrFloatBitWidth(), 16U));
}

Value PtxMachine::load(Type type, Int address, Int active) {
  if (type.isInteger(128)) {
    std::string text = "@$4 ld.global.v4.u32 " + operandList(0, 4) + ", [$5];";
    Registers zeros(4, Int(b, 0));
    return packAll(
        b, inlinePtx(b, text, {.updates = zeros, .reads = {active, address}, .pure = true}));
  }
  Type carrier = carrierOf(type);
  Value zero = Int(b, 0, carrier.getIntOrFloatBitWidth());
  std::string text = llvm::formatv("@$1 ld.global.u{} $0, [$2];", bitsInMemory(type));
  Value bits = inlinePtx(b, text, {.updates = zero, .reads = {active, address}, .pure = true})[0];
  if (bitsInMemory(type) == 8)
    return arith::TruncIOp::create(b, heldAs(type), bits);
  return b.createOrFold<arith::BitcastOp>(type, bits);
}

void PtxMachine::store(Value value, Int address, Int active) {
  Type type = value.getType();
  if (type.isInteger(128)) {
    Registers reads{active, address};
    llvm::append_range(reads, unpackAll(b, value, b.getI32Type()));
    inlinePtx(b, "@$0 st.global.v4.u32 [$1], " + operandList(2, 4) + ";", {.reads = reads});
    return;
  }
  Value bits = bitsInMemory(type) == 8 ? b.createOrFold<arith::ExtUIOp>(carrierOf(type), value)
                                       : b.createOrFold<arith::BitcastOp>(carrierOf(type), value);
  inlinePtx(b, llvm::formatv("@$0 st.global.u{} [$1], $2;", bitsInMemory(type)).str(),
            {.reads = {active, address, bits}});
}

void PtxMachine::combine(LLVM::AtomicBinOp how, Value value, Int address, Int active) {
  using enum LLVM::AtomicBinOp;
  StringRef name = how == fadd  ? "add.f32"
                   : how == add ? "add.s32"
                   : how == max ? "max.s32"
                                : "min.u32";
  inlinePtx(b, llvm::formatv("@$0 red.global.{} [$1], $2;", name).str(),
            {.reads = {active, address, value}});
}

Int PtxMachine::increment(Value counter, Int active) {
  return {b, inlinePtx(b, "@$1 atom.global.add.u32 $0, [$2], 1;",
                       {.updates = Value(Int(b, 0)), .reads = {active, counter}})[0]};
}

/// LLVM would drop the ordering of its own `atomicrmw`.
Int PtxMachine::addInOrder(Value pointer, Int amount) {
  Type wide = b.getI64Type();
  return {b, inlinePtx(b, "atom.acq_rel.gpu.global.add.u64 $0, [$1], $2;",
                       {.writes = wide, .reads = {pointer, amount}})[0]};
}

Int PtxMachine::acquire(Value pointer) {
  Type wide = b.getI64Type();
  return {b, inlinePtx(b, "ld.acquire.gpu.global.u64 $0, [$1];",
                       {.writes = wide, .reads = pointer})[0]};
}

Registers loadMatrices(ImplicitLocOpBuilder &b, Int address, bool transposed) {
  SmallVector<Type> words(4, b.getI32Type());
  std::string text = llvm::formatv("ldmatrix.sync.aligned.m8n8.x4{}.shared.b16 {}, [$4];",
                                   transposed ? ".trans" : "", operandList(0, words.size()));
  return inlinePtx(b, text, {.writes = words, .reads = Value(address)});
}

Value evictFirst(ImplicitLocOpBuilder &b) {
  Type policy = b.getI64Type();
  return inlinePtx(b, "createpolicy.fractional.L2::evict_first.b64 $0;",
                   {.writes = policy, .pure = true})[0];
}

void awaitChunkLoads(ImplicitLocOpBuilder &b) { inlinePtx(b, "cp.async.wait_all;", {}); }

//===- Between threads ----------------------------------------------------------------------===//

static Int allLanes(ImplicitLocOpBuilder &b) { return {b, -1}; }

void PtxMachine::syncBlock() { NVVM::Barrier0Op::create(b); }

void PtxMachine::syncWarp() { NVVM::SyncWarpOp::create(b, allLanes(b)); }

Int PtxMachine::anyLane(Int condition) {
  return {b, NVVM::VoteSyncOp::create(b, b.getI1Type(), allLanes(b), condition,
                                      NVVM::VoteSyncKind::any)};
}

static Value shuffle(ImplicitLocOpBuilder &b, Value value, NVVM::ShflKind kind, Int lane) {
  return byWords(b, value, [&](Value word) -> Value {
    return NVVM::ShflOp::create(b, word.getType(), allLanes(b), word, lane, Int(b, 31), kind,
                                nullptr);
  });
}

Value PtxMachine::exchangeLanes(Value value, int distance) {
  return shuffle(b, value, NVVM::ShflKind::bfly, Int(b, distance));
}

Value readLane(ImplicitLocOpBuilder &b, Value value, Int lane) {
  return shuffle(b, value, NVVM::ShflKind::idx, lane);
}

Int PtxMachine::uniform(Int value) { return {b, readLane(b, value, Int(b, 0))}; }

} // namespace kiln::nvidia
