#include "python/Request.h"

#include "runtime/Attention/Declarations.h"

namespace kiln {
namespace {

using attention::Form;
using attention::kOptions;
using attention::Option;
using attention::Values;

#define KILN_FIELD(name, ...) {#name, &kiln_plan_arguments::name, __VA_ARGS__}
constexpr auto kForwardFields = std::to_array<Field<kiln_plan_arguments>>(
    {KILN_FIELD(q), KILN_FIELD(k, kStored), KILN_FIELD(v, kStored), KILN_FIELD(out),
     KILN_FIELD(lse), KILN_FIELD(highest), KILN_FIELD(total), KILN_FIELD(remainder)});
#undef KILN_FIELD

#define KILN_FIELD(name) {"narrowed_" #name, &kiln_narrowed::name}
constexpr auto kNarrowedFields = std::to_array<Field<kiln_narrowed>>(
    {KILN_FIELD(q), KILN_FIELD(k), KILN_FIELD(v), KILN_FIELD(q_descale), KILN_FIELD(k_descale),
     KILN_FIELD(v_descale), KILN_FIELD(key_centres), KILN_FIELD(score_shift)});
#undef KILN_FIELD

#define KILN_FIELD(name, ...) {#name, &kiln_backward_arguments::name, __VA_ARGS__}
constexpr auto kBackwardFields = std::to_array<Field<kiln_backward_arguments>>(
    {KILN_FIELD(out_gradient), KILN_FIELD(lse_gradient), KILN_FIELD(q_gradient),
     KILN_FIELD(k_gradient), KILN_FIELD(v_gradient), KILN_FIELD(bias_gradient),
     KILN_FIELD(sinks_gradient), KILN_FIELD(row_terms), KILN_FIELD(out_gradient_descale, kAnyFloat),
     KILN_FIELD(q_num_blocks), KILN_FIELD(q_indices), KILN_FIELD(full_q_num_blocks),
     KILN_FIELD(full_q_indices)});
#undef KILN_FIELD

constexpr auto kKeywords = [] {
  std::array<Name, kOptions.size()> names{};
  std::ranges::transform(kOptions, names.begin(), Name::of, &Option::keyword);
  return names;
}();

template <typename... Cases>
struct Visitor : Cases... {
  using Cases::operator()...;
};

int leewayOf(Form form) {
  switch (form) {
  case Form::Bounds:
  case Form::Table:
  case Form::List:
    return kAnyStride;
  case Form::PerHead:
    return kAnyFloat | kHalves;
  case Form::Slopes:
    return kAnyStride | kAnyFloat;
  case Form::Number:
  case Form::Descale:
    return kAnyFloat;
  case Form::Bits:
    return kAnyStride | kUnsigned;
  default:
    return kExact;
  }
}

kiln_dtype precisionOf(const Argument &argument) {
  if (!argument.value.equal(nb::str("fp8")))
    refuse(R"(precision must be "fp8" or None, not {})", nb::repr(argument.value).c_str());
  return KILN_DTYPE_E4M3;
}

} // namespace

Request::Request(const nb::dict &given, Screen screen) : call(given, screen) {
  call.forEach([&](const Argument &argument) { read(argument); });
  options = values.inC(window);
  arguments.captures = captures.data(), arguments.capture_count = captures.size();
}

void Request::read(const Argument &argument) {
  if (call.place(arguments, kForwardFields, argument))
    return;
  const Name name = argument.key;
  if (name == Name("causal") && isTensor(argument.value))
    read({"causal_sequences", argument.value});
  else if (const auto *row = std::ranges::find(kKeywords, name); row != kKeywords.end())
    readParts(row - kKeywords.begin(), argument);
  else if (argument.name.find('.') != std::string_view::npos)
    captures.push_back({argument.name.data(), call.inC(argument)});
  else if (name == Name("trains"))
    values.trains = argument.flag();
  else if (name == Name("deterministic"))
    backwardOptions.deterministic = argument.flag();
  else if (name == Name("has_all_keys"))
    backwardOptions.has_all_keys = argument.flag();
  else if (call.place(narrowed, kNarrowedFields, argument))
    arguments.narrowed = &narrowed;
  else if (!call.place(backwardArguments, kBackwardFields, argument))
    throw nb::type_error(fmt::format("{} is not an option of attention", argument.name).c_str());
}

void Request::readParts(size_t first, const Argument &argument) {
  const auto [name, value, keyword] = argument;
  if (name.size() == kOptions[first].name.size())
    return readOption(kOptions[first], argument);

  const size_t parts = std::ranges::count(kKeywords, keyword);
  const bool isTuple = nb::isinstance<nb::tuple>(value) || nb::isinstance<nb::list>(value);
  const bool isWhole = !isTuple && keyword == Name("descale_block");
  if (!isWhole && (!isTuple || nb::len(value) != parts))
    throw nb::type_error(fmt::format("{} must be a tuple of {} integers, not {}", name, parts,
                                     nb::repr(value).c_str())
                             .c_str());
  for (size_t row = first, part = 0; part < parts; ++row) {
    if (kKeywords[row] != keyword)
      continue;
    if (const nb::object item = isWhole ? nb::borrow(value) : value[part]; !item.is_none())
      readOption(kOptions[row], {name, item, keyword});
    ++part;
  }
}

void Request::readOption(const Option &option, const Argument &argument) {
  std::visit(Visitor{[&](attention::TensorPlace at) {
                       arguments.*at = call.tensor(argument, leewayOf(option.form));
                     },
                     [&](bool Values::*at) { values.*at = argument.flag(); },
                     [&](kiln_choice choice) {
                       if (argument.flag())
                         option.announced.set(values);
                       else
                         values.forbidden |= choice;
                     },
                     [&](int32_t Values::*at) { values.*at = argument.count(); },
                     [&](int64_t Values::*at) { values.*at = argument.count(); },
                     [&](int64_t attention::Arguments::*at) { arguments.*at = argument.integer(); },
                     [&](float Values::*at) { values.*at = static_cast<float>(argument.real()); },
                     [&](std::optional<float> Values::*at) {
                       values.*at = static_cast<float>(argument.real());
                     },
                     [&](kiln_dtype Values::*at) {
                       values.*at = at == &Values::precision
                                        ? precisionOf(argument)
                                        : floatDtype(argument.value, argument.name);
                     },
                     [&](const char *Values::*at) { values.*at = argument.text(); }},
             option.place);
}

} // namespace kiln
