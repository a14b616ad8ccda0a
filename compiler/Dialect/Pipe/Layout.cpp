// The algebra of layouts. Pipe.td draws the picture.

#include "compiler/Dialect/Pipe/Pipe.h"

#include <numeric>

#include "mlir/IR/DialectImplementation.h"

using namespace mlir;

namespace kiln::pipe {

/// How many positions the digits tell apart, a stretchy one aside.
static int sizeOf(ArrayRef<Digit> digits) {
  int size = 1;
  for (Digit digit : digits)
    size *= std::max(digit.size, 1);
  return size;
}

int SpreadAttr::weightOf(size_t index) const { return sizeOf(getDigits().drop_front(index + 1)); }

SmallVector<int> SpreadAttr::registerOffsets() const {
  SmallVector<int> offsets{0};
  for (auto [index, digit] : llvm::enumerate(getDigits())) {
    if (!digit.picksRegister())
      continue;
    SmallVector<int> finer;
    for (int offset : offsets)
      for (int step = 0; step < digit.size; ++step)
        finer.push_back(offset + step * weightOf(index));
    offsets = std::move(finer);
  }
  return offsets;
}

SpreadAttr SpreadAttr::stretch(int size) const {
  auto isStretchy = [](Digit digit) { return digit.size == Digit::kStretchy; };
  SmallVector<Digit> digits(getDigits());
  while (size % sizeOf(digits) != 0)
    digits.erase(llvm::find_if_not(digits, isStretchy));
  llvm::find_if(digits, isStretchy)->size = size / sizeOf(digits);
  return get(getContext(), digits).filter([](Digit digit) { return digit.size > 1; });
}

SpreadAttr SpreadAttr::filter(function_ref<bool(Digit)> keep) const {
  return get(getContext(), llvm::filter_to_vector(getDigits(), keep));
}

Attribute SpreadAttr::parse(AsmParser &parser, Type) {
  SmallVector<Digit> digits;
  auto parseDigit = [&]() -> ParseResult {
    Digit &digit = digits.emplace_back(Digit{.size = Digit::kStretchy});
    if (succeeded(parser.parseOptionalQuestion()))
      return success();
    return failure(
        parser.parseInteger(digit.size) ||
        (succeeded(parser.parseOptionalKeyword("by")) && parser.parseInteger(digit.threadStride)));
  };
  if (parser.parseCommaSeparatedList(AsmParser::Delimiter::LessGreater, parseDigit))
    return {};
  return get(parser.getContext(), digits);
}

void SpreadAttr::print(AsmPrinter &printer) const {
  printer << "<";
  llvm::interleaveComma(getDigits(), printer, [&](Digit digit) {
    printer << (digit.size == Digit::kStretchy ? "?" : std::to_string(digit.size));
    if (!digit.picksRegister())
      printer << " by " << digit.threadStride;
  });
  printer << ">";
}

SpreadAttr spreadOf(RankedTensorType tile, int64_t axis) {
  return cast<SpreadAttr>(cast<ArrayAttr>(tile.getEncoding())[axis]);
}

SmallVector<SpreadAttr> spreadsOf(Value value) {
  if (!tile::isTile(value))
    return {};
  return llvm::to_vector(
      cast<ArrayAttr>(tile::typeOf(value).getEncoding()).getAsRange<SpreadAttr>());
}

SpreadAttr acrossLanes(MLIRContext *context, int size) {
  return SpreadAttr::get(context, {{Digit::kStretchy}, {kWarpThreads, 1}})
      .stretch(static_cast<int>(llvm::alignTo(size, kWarpThreads)));
}

SpreadAttr stretchInRuns(SpreadAttr pattern, int size) {
  SmallVector<Digit> digits(pattern.getDigits());
  if (int lanes = digits[1].size; digits.size() == 3 && size % lanes == 0)
    digits.back().size = std::gcd(digits.back().size, size / lanes);
  return SpreadAttr::get(pattern.getContext(), digits).stretch(size);
}

int registersOf(RankedTensorType tile) {
  int count = 1;
  for (int64_t axis = 0; axis < tile.getRank(); ++axis)
    count *= sizeOf(spreadOf(tile, axis).filter(std::mem_fn(&Digit::picksRegister)).getDigits());
  return count;
}

/// The digits that threads choose, each with how far a step of it moves.
static SmallVector<std::pair<Digit, int>> threadSteps(SpreadAttr spread) {
  SmallVector<std::pair<Digit, int>> steps;
  for (auto [index, digit] : llvm::enumerate(spread.getDigits()))
    if (!digit.picksRegister())
      steps.emplace_back(digit, spread.weightOf(index));
  return steps;
}

std::optional<SmallVector<int>> registersOf(tile::WindowOp window) {
  SmallVector<int> registers{0};
  for (auto [from, to, origin] :
       llvm::zip_equal(spreadsOf(window.getSource()), spreadsOf(window), window.getOrigin())) {
    if (threadSteps(from) != threadSteps(to))
      return {};
    SmallVector<int> held = from.registerOffsets(), finer;
    for (int coarse : registers)
      for (int offset : to.registerOffsets()) {
        const int *found = llvm::find(held, (offset + origin) % sizeOf(from.getDigits()));
        if (found == held.end())
          return {};
        finer.push_back(static_cast<int>(coarse * held.size() + (found - held.begin())));
      }
    registers = std::move(finer);
  }
  return registers;
}

RankedTensorType laidOut(Type element, ArrayRef<SpreadAttr> spreads) {
  auto shape = llvm::map_to_vector(
      spreads, [](SpreadAttr spread) -> int64_t { return sizeOf(spread.getDigits()); });
  auto layout = ArrayAttr::get(element.getContext(), llvm::to_vector_of<Attribute>(spreads));
  return RankedTensorType::get(shape, element, layout);
}

void setTileType(Value tile, RankedTensorType type) {
  tile.setType(type);
  if (auto constant = tile.getDefiningOp<arith::ConstantOp>())
    constant.setValueAttr(cast<DenseElementsAttr>(constant.getValue()).reshape(type));
  if (auto await = tile.getDefiningOp<AwaitOp>(); await && tile == await.getResult())
    await.getPending().setType(PendingType::get(tile.getContext(), type));
}

} // namespace kiln::pipe
