#include "runtime/Attention/Run/Operands.h"

#include "runtime/Devices/Overlap.h"
#include "runtime/Support/Error.h"

namespace kiln::attention {

Operands::Operand &Operands::next(Name name) {
  names.at(count) = name;
  operands[count].use = Use::Unchecked;
  return operands[count++];
}

const Tensor &Operands::add(Name name, const Tensor &tensor, Use use) {
  Operand &operand = next(name);
  operand.use = tensor.data ? use : Use::Unchecked;
  operand.argument = {.tensor = &operand.tensor};
  return operand.tensor = tensor;
}

void Operands::pass(Name name, int64_t number) {
  next(name).argument = {KILN_ARGUMENT_INTEGER, {.integer = number}};
}

void Operands::pass(Name name, double number) {
  next(name).argument = {KILN_ARGUMENT_REAL, {.real = number}};
}

const Operands::Operand *Operands::find(Name name) const {
  for (size_t index = count; index-- > 0;)
    if (names[index] == name)
      return &operands[index];
  return outer ? outer->find(name) : nullptr;
}

void Operands::expectApart(
    const std::function<bool(const Tensor &, const Tensor &)> &mayShare) const {
  const std::span all(operands.data(), count);
  for (const Operand &output : all) {
    if (output.use != Use::Written)
      continue;
    const Footprint written(output.tensor);
    const auto compare = [&](const Tensor &other) {
      if (written.overlaps(Footprint(other)) && !(mayShare && mayShare(output.tensor, other)))
        refuse("{}: it is written, so it must not overlap {}", output.tensor.name, other.name);
    };
    for (const Operand &other : all)
      if (other.use == Use::Read || (other.use == Use::Written && &other < &output))
        compare(other.tensor);
    for (const auto &[name, value] : captures)
      if (value.kind == KILN_ARGUMENT_TENSOR && value.tensor)
        compare({*value.tensor, name});
  }
}

} // namespace kiln::attention
