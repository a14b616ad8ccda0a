#include "runtime/Attention/Run/Step.h"

#include "runtime/Attention/Run/Limits.h"
namespace kiln::attention {

static const kiln_argument &captured(const Operands &operands, std::string_view name) {
  const auto found = std::ranges::find(operands.captures, name, &kiln_capture::name);
  if (found == operands.captures.end())
    refuse("{}: the mod has this field, but it is not given", name);
  return found->value;
}

Step::Step(kiln_image image, kiln_device device) : kernel(std::move(image), std::nullopt, device) {
  for (const char *mod : {"score_mod", "mask_mod"})
    if (kernel.image().entry->image.constants.value(mod, "None") != "None")
      mods.emplace_back(mod);
  for (const kiln_parameter &parameter : kernel.parameters())
    names.push_back(isCapture(parameter.name) ? std::nullopt
                                              : std::optional(Name::of(parameter.name)));
}

int64_t Step::constant(const char *name) const {
  return kernel.image().entry->image.constants.value(name, int64_t{1});
}

int64_t Step::valueParts() const { return divideUp(constant("VALUE_DIM"), constant("BLOCK_V")); }

int64_t Step::residents() const {
  return kernel.image().entry->image.schedule.value("residents", 1);
}

bool Step::isCapture(std::string_view name) const {
  return std::ranges::count(mods, hookOf(name)) > 0;
}

bool Step::learns() const {
  return std::ranges::any_of(kernel.parameters(), [&](const kiln_parameter &parameter) {
    return parameter.written && isCapture(parameter.name);
  });
}

void Step::refuseStrays(const Operands &operands) const {
  for (const kiln_capture &capture : operands.captures)
    if (const std::string_view name = capture.name;
        isCapture(name) &&
        std::ranges::count(kernel.parameters(), name, &kiln_parameter::name) == 0)
      refuse("{}: it is given, but the mod has no such field", name);
}

void Step::bind(ArgumentBlock &block, const Operands &operands) const {
  refuseStrays(operands);
  kernel.clear(block);
  for (size_t index = 0; index < names.size(); ++index) {
    const char *parameter = kernel.parameters()[index].name;
    if (!names[index]) {
      kernel.bind(block, index, captured(operands, parameter));
      continue;
    }
    const Operands::Operand *operand = operands.find(*names[index]);
    if (!operand)
      fail(KILN_ERROR_SOURCE, "{}: attention has no value for its parameter {}", kernel.name(),
           parameter);
    const bool isTensor = operand->argument.kind == KILN_ARGUMENT_TENSOR;
    kernel.bind(block, index, operand->argument, isTensor ? operand->tensor.name : nullptr);
  }
}

void Step::launch(const Operands &operands, const kiln_launch_options &options,
                  bool hasWork) const {
  ArgumentBlock block;
  bind(block, operands);
  if (hasWork)
    kernel.launch(block, options);
}

Step Loader::next() {
  Step step(std::move(images.at(taken++)), device);
  countingSteps += static_cast<int>(step.counts());
  return step;
}

} // namespace kiln::attention
