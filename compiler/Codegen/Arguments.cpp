#include "compiler/Codegen/Arguments.h"

#include "compiler/Dialect/Tile/Tile.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

using namespace mlir;

namespace kiln {

constexpr int kWordBytes = 8;
constexpr llvm::StringLiteral kLaunchAttr = "kiln.launch";

int reserveArgument(Kernel &kernel, int bytes, int alignment) {
  int offset = static_cast<int>(llvm::alignTo(kernel.argumentBytes, alignment));
  kernel.argumentBytes = offset + bytes;
  return offset;
}

Kernel describeKernel(func::FuncOp function) {
  Kernel kernel{.name = function.getName().str()};
  for (BlockArgument argument : function.getArguments()) {
    Parameter &parameter = kernel.parameters.emplace_back();
    if (auto name = function.getArgAttrOfType<StringAttr>(argument.getArgNumber(), tile::kNameAttr))
      parameter.name = name.str();

    if (auto view = dyn_cast<tile::ViewType>(argument.getType())) {
      parameter.dtype = tile::spell(view.getElementType());
      parameter.rank = static_cast<int>(view.getRank());
      parameter.strided = view.getStrided();
      parameter.written = llvm::any_of(argument.getUsers(), [&](Operation *user) {
        return hasEffect<MemoryEffects::Write>(user, argument);
      });
      parameter.read =
          parameter.written
              ? function.getArgAttr(argument.getArgNumber(), tile::kUpdatedAttr) != nullptr
              : !llvm::all_of(argument.getUsers(), llvm::IsaPred<tile::ExtentOp>);
      parameter.offset = reserveArgument(kernel, (1 + 2 * parameter.rank) * kWordBytes, kWordBytes);
    } else {
      int bytes = static_cast<int>(llvm::divideCeil(argument.getType().getIntOrFloatBitWidth(), 8));
      parameter.dtype = tile::spell(argument.getType());
      parameter.offset = reserveArgument(kernel, bytes, bytes);
    }
  }
  kernel.ticketCounterOffset = reserveArgument(kernel, kWordBytes, kWordBytes);
  return kernel;
}

void recordLaunch(Operation *function, const Kernel &kernel) {
  function->setAttr(kLaunchAttr,
                    StringAttr::get(function->getContext(), nlohmann::json(kernel).dump()));
}

std::optional<Kernel> recordedLaunch(Operation *function) {
  if (auto launch = function->getAttrOfType<StringAttr>(kLaunchAttr))
    return nlohmann::json::parse(launch.str()).get<Kernel>();
  return std::nullopt;
}

Value ArgumentReader::addressOf(int offset) const {
  return LLVM::GEPOp::create(b, block.getType(), b.getI8Type(), block,
                             ArrayRef<LLVM::GEPArg>{offset}, LLVM::GEPNoWrapFlags::inbounds);
}

Value ArgumentReader::load(Type type, int offset) const {
  return LLVM::LoadOp::create(b, type, addressOf(offset));
}

Value ArgumentReader::loadPointer(int offset) const {
  return load(b.getType<LLVM::LLVMPointerType>(addressSpace), offset);
}

Value ArgumentReader::scalar(const Parameter &scalar, Type type) const {
  return load(type, scalar.offset);
}

Value ArgumentReader::data(const Parameter &view) const { return loadPointer(view.offset); }

Value ArgumentReader::extent(const Parameter &view, int axis) const {
  // An extent is below 2^31, so the low half of its word is all of it.
  return load(b.getI32Type(), view.offset + (1 + axis) * kWordBytes);
}

Value ArgumentReader::stride(const Parameter &view, int axis) const {
  if (axis == view.rank - 1 && !view.strided)
    return arith::ConstantIntOp::create(b, 1, 64);
  return load(b.getI64Type(), view.offset + (1 + view.rank + axis) * kWordBytes);
}

Value ArgumentReader::ticketCounter(const Kernel &kernel) const {
  return loadPointer(kernel.ticketCounterOffset);
}

} // namespace kiln
