#include "tests/simulator/HostModule.h"

#include <bit>
#include <cmath>

#include "llvm/AsmParser/Parser.h"
#include "llvm/ExecutionEngine/Orc/AbsoluteSymbols.h"
#include "llvm/ExecutionEngine/Orc/LLJIT.h"
#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/InlineAsm.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/Support/SourceMgr.h"
#include "llvm/Support/TargetSelect.h"

#include "tests/simulator/Gpu/Fault.h"

namespace kiln::simulator {
namespace {

using llvm::dyn_cast;
using llvm::Value;

constexpr unsigned kSharedSpace = 3, kConstantSpace = 4;

template <typename T>
T take(llvm::Expected<T> expected) {
  if (!expected)
    fault("{}", llvm::toString(expected.takeError()));
  return std::move(*expected);
}

/// An instruction as its model sees it: a spelling, and the cell of each value.
struct Site {
  std::string spelling;
  std::vector<unsigned> resultCells;
  std::vector<std::pair<unsigned, Value *>> inputs;
};

unsigned resultCount(const llvm::Instruction &op) {
  llvm::Type *type = op.getType();
  return type->isStructTy() ? type->getStructNumElements() : !type->isVoidTy();
}

Site resultsThenInputs(std::string spelling, llvm::Instruction &op, llvm::User::op_range inputs) {
  Site site{.spelling = std::move(spelling)};
  unsigned cell = 0;
  while (cell < resultCount(op))
    site.resultCells.push_back(cell++);
  for (Value *input : inputs)
    site.inputs.emplace_back(cell++, input);
  return site;
}

Site assemblySite(llvm::CallInst &call, const llvm::InlineAsm &assembly) {
  Site site;
  std::vector<unsigned> mentioned; // Operand numbers, by cell.
  for (llvm::StringRef rest = assembly.getAsmString(); !rest.empty();) {
    site.spelling += rest.front();
    if (!rest.consume_front("$"))
      rest = rest.drop_front();
    else if (rest.consumeInteger(10, mentioned.emplace_back()) ||
             llvm::count(mentioned, mentioned.back()) > 1)
      fault("there is no model for `{}`", assembly.getAsmString().str());
  }
  if (site.spelling.empty())
    site.spelling = fmt::format("pin {}", resultCount(call));
  else if (site.spelling.find("cp.async.c") != std::string::npos &&
           call.getArgOperand(site.spelling.starts_with('@') ? 3 : 2)->getType()->isIntegerTy(1))
    site.spelling[site.spelling.find(", $") + 2] = '?';

  const auto cellOf = [&](unsigned number) -> unsigned {
    if (!llvm::is_contained(mentioned, number))
      mentioned.push_back(number);
    return llvm::find(mentioned, number) - mentioned.begin();
  };
  for (const auto &[number, constraint] : llvm::enumerate(assembly.ParseConstraints())) {
    if (constraint.Type == llvm::InlineAsm::isOutput) {
      site.resultCells.push_back(cellOf(number));
    } else if (constraint.Type == llvm::InlineAsm::isInput) {
      unsigned tiedTo = 0;
      const bool isTied = llvm::to_integer(constraint.Codes.front(), tiedTo);
      site.inputs.emplace_back(cellOf(isTied ? tiedTo : number),
                               call.getArgOperand(site.inputs.size()));
    }
  }
  return site;
}

/// The generic and constant address spaces hold only a kernel's arguments and its threads' own
/// variables.
std::optional<Site> accessSite(llvm::Instruction &op, llvm::StringRef name, Value *pointer,
                               llvm::Type *type) {
  const unsigned space = pointer->getType()->getPointerAddressSpace();
  if (space == 0 || space == kConstantSpace)
    return std::nullopt;
  return resultsThenInputs(fmt::format("{} {} bytes in addrspace({})", name.str(),
                                       op.getDataLayout().getTypeStoreSize(type).getFixedValue(),
                                       space),
                           op, op.operands());
}

/// Nothing, if the host can execute `op` by itself.
std::optional<Site> siteOf(llvm::Instruction &op) {
  if (auto *call = dyn_cast<llvm::CallInst>(&op)) {
    Value *callee = call->getCalledOperand();
    if (auto *assembly = dyn_cast<llvm::InlineAsm>(callee))
      return assemblySite(*call, *assembly);
    if (!callee->getName().starts_with("llvm.") || callee->getName().starts_with("llvm.nvvm.") ||
        callee->getName().starts_with("llvm.amdgcn."))
      return resultsThenInputs(callee->getName().str(), op, call->args());
  }
  if (auto *atomic = dyn_cast<llvm::AtomicRMWInst>(&op))
    return accessSite(op, llvm::AtomicRMWInst::getOperationName(atomic->getOperation()),
                      atomic->getPointerOperand(), op.getType());
  if (auto *swap = dyn_cast<llvm::AtomicCmpXchgInst>(&op))
    return accessSite(op, "cmpxchg", swap->getPointerOperand(),
                      swap->getNewValOperand()->getType());
  if (Value *pointer = llvm::getLoadStorePointerOperand(&op))
    return accessSite(op, op.getOpcodeName(), pointer, llvm::getLoadStoreType(&op));
  return std::nullopt;
}

/// Replaces `op` by: store its inputs in `cells`, call the simulator, load its results.
void callModel(llvm::Instruction &op, const Site &site, const Instruction &instruction,
               Value *cells) {
  llvm::IRBuilder<> b(&op);
  const auto cell = [&](unsigned index) {
    return b.CreateConstInBoundsGEP1_32(b.getInt128Ty(), cells, index);
  };
  const auto hostPointer = [&](auto *pointer) {
    return b.CreateIntToPtr(b.getInt64(std::bit_cast<uint64_t>(pointer)), b.getPtrTy());
  };

  for (const auto &[index, value] : site.inputs)
    b.CreateStore(value, cell(index));
  b.CreateCall(llvm::FunctionType::get(b.getVoidTy(), {b.getPtrTy(), b.getPtrTy()}, false),
               hostPointer(&Block::execute), {hostPointer(&instruction), cells});

  const auto deliver = [&](llvm::Instruction &result, unsigned index) {
    result.replaceAllUsesWith(b.CreateLoad(result.getType(), cell(site.resultCells[index])));
  };
  if (op.getType()->isStructTy()) {
    for (llvm::User *user : llvm::make_early_inc_range(op.users())) {
      auto *part = dyn_cast<llvm::ExtractValueInst>(user);
      if (!part)
        fault("there is no model for the results of `{}` as a whole", instruction.text);
      deliver(*part, part->getIndices().front());
      part->eraseFromParent();
    }
  } else if (!site.resultCells.empty()) {
    deliver(op, 0);
  }
  op.eraseFromParent();
}

void callModels(llvm::Function &kernel, std::deque<Instruction> &instructions) {
  llvm::IRBuilder<> b(&kernel.front().front());
  llvm::AllocaInst *cells = b.CreateAlloca(b.getInt128Ty(), 0U);
  cells->setAlignment(llvm::Align(alignof(Cell)));
  size_t cellCount = 1;

  // A site names values that an earlier rewrite may replace, so each is made only when it is due.
  const auto needsModel = [](llvm::Instruction *op) { return siteOf(*op).has_value(); };
  for (llvm::Instruction *op : llvm::to_vector(llvm::make_filter_range(
           llvm::make_pointer_range(llvm::instructions(kernel)), needsModel))) {
    const Site site = *siteOf(*op);
    cellCount = std::max(cellCount, site.resultCells.size() + site.inputs.size());
    callModel(*op, site, instructions.emplace_back(site.spelling), cells);
  }
  cells->setOperand(0, b.getInt32(cellCount));
}

/// NVIDIA's arithmetic in f32 gives only one NaN, where the host's keeps a sign and a payload. That
/// shows where a result is taken for an integer.
void unifyNaNs(llvm::Function &kernel) {
  for (llvm::Instruction &op : llvm::instructions(kernel)) {
    if (!isa<llvm::BitCastInst>(op) || !op.getOperand(0)->getType()->isFloatTy())
      continue;
    Value *number = op.getOperand(0);
    if (auto *call = dyn_cast<llvm::CallInst>(number);
        !isa<llvm::BinaryOperator>(number) &&
        !(call && call->getIntrinsicID() == llvm::Intrinsic::fma))
      continue;
    llvm::IRBuilder<> b(&op);
    Value *one = b.CreateBitCast(b.getInt32(INT32_MAX), b.getFloatTy());
    op.setOperand(0, b.CreateSelect(b.CreateFCmpUNO(number, number), one, number));
  }
}

/// Dynamic shared memory is an external array, and its address a small integer. A constant of zeros
/// gets an allocation of its own.
void placeVariables(llvm::Module &module, GlobalMemory &memory) {
  llvm::IRBuilder<> b(module.getContext());
  for (llvm::GlobalVariable &global : llvm::make_early_inc_range(module.globals())) {
    Value *address = b.getInt32(SharedMemory::kBase);
    if (global.isConstant() && global.getInitializer()->isNullValue()) {
      const size_t bytes = module.getDataLayout().getTypeAllocSize(global.getValueType());
      const uint64_t zeros = memory.allocate(bytes);
      std::memset(memory.at(zeros, bytes), 0, bytes);
      address = b.getInt64(zeros);
    } else if (global.getAddressSpace() != kSharedSpace || !global.isDeclaration()) {
      fault("there is no model for the variable {}", global.getName().str());
    }
    global.replaceAllUsesWith(b.CreateIntToPtr(address, global.getType()));
    global.eraseFromParent();
  }
}

unsigned maxThreadsOf(const llvm::Function &kernel) {
  const llvm::StringRef range =
      kernel.getFnAttribute("amdgpu-flat-work-group-size").getValueAsString();
  if (!range.empty())
    return std::stoi(range.split(',').second.str());
  return kernel.getFnAttributeAsParsedInteger("nvvm.maxntid", kMaxThreads);
}

/// LLVM calls this to round to bf16, and Debian 12's libgcc does not have it. The result goes back
/// in the low half of a floating-point register.
float roundToBf16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  return std::bit_cast<float>(std::isnan(value) ? 0x7FFF
                                                : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16);
}

std::unique_ptr<llvm::orc::LLJIT> makeJit() {
  llvm::InitializeNativeTarget();
  llvm::InitializeNativeTargetAsmPrinter();
  auto machine = take(llvm::orc::JITTargetMachineBuilder::detectHost());
  // A test runs a kernel too briefly to repay optimising it.
  machine.setCodeGenOptLevel(llvm::CodeGenOptLevel::None);
  // The default scheduler takes time that grows with the square of a block's length.
  [[maybe_unused]] static const bool parsed =
      llvm::cl::ParseCommandLineOptions(2, std::array{"", "-pre-RA-sched=fast"}.data());
  auto jit = take(llvm::orc::LLJITBuilder().setJITTargetMachineBuilder(machine).create());
  llvm::cantFail(jit->getMainJITDylib().define(
      llvm::orc::absoluteSymbols({{jit->mangleAndIntern("__truncsfbf2"),
                                   llvm::orc::ExecutorSymbolDef::fromPtr(roundToBf16)}})));
  return jit;
}

} // namespace

HostModule::HostModule(const std::string &ir, GlobalMemory &memory) : jit(makeJit()) {
  auto context = std::make_unique<llvm::LLVMContext>();
  llvm::SMDiagnostic error;
  std::unique_ptr<llvm::Module> module = llvm::parseAssemblyString(ir, error, *context);
  if (!module)
    fault("line {}: {}", error.getLineNo(), error.getMessage().str());

  placeVariables(*module, memory);
  for (llvm::Function &function : *module) {
    if (function.isDeclaration())
      continue;
    kernels[function.getName().str()] = {
        .argumentBytes = module->getDataLayout().getTypeAllocSize(
            function.getArg(0)->getPointeeInMemoryValueType()),
        .maxThreads = maxThreadsOf(function),
        .residents = static_cast<int>(function.getFnAttributeAsParsedInteger("nvvm.minctasm", 1))};
    function.setCallingConv(llvm::CallingConv::C);
    function.setAttributes({});
    if (module->getTargetTriple().isNVPTX())
      unifyNaNs(function);
    callModels(function, instructions);
  }
  module->setTargetTriple(jit->getTargetTriple());
  module->setDataLayout(jit->getDataLayout());

  llvm::cantFail(jit->addIRModule({std::move(module), std::move(context)}));
  for (auto &[name, kernel] : kernels)
    kernel.entry = take(jit->lookup(name)).toPtr<void(const void *)>();
}

HostModule::~HostModule() = default;

} // namespace kiln::simulator
