#include "runtime/Warm/Variations.h"

#include <ranges>

#include "runtime/Attention/Declarations.h"
#include "runtime/Support/Dtype.h"

namespace kiln::warm {
namespace {

using attention::kOptions, attention::Option, attention::Values;

auto partsOf(std::string_view text, char separator) {
  return text | std::views::split(separator) | std::views::transform([](auto part) {
           return std::string_view(part.begin(), part.end());
         });
}

void turnOn(Values &values, std::string_view name) {
  const auto *option = std::ranges::find(kOptions, name, &Option::name);
  if (option == kOptions.end())
    refuse("also: attention has no option '{}'", name);
  if (const auto *flag = std::get_if<bool Values::*>(&option->place))
    values.**flag = true;
  else if (option->announced.set)
    option->announced.set(values);
  else
    refuse("also: {} needs a value, so give it in a layer", name);
}

} // namespace

std::vector<Layer> withVariations(const std::vector<Layer> &layers, std::string_view also) {
  std::vector all = layers;
  for (const std::string_view together : partsOf(also, ',')) {
    for (const Layer &layer : layers) {
      Values &values = all.emplace_back(layer).options;
      for (const std::string_view name : partsOf(together, '+'))
        turnOn(values, name);
      values.latent_descales &= values.has_qv;
      values.wide_keys = (values.wide_keys && values.has_qv) || values.latent_descales;
      values.causal &= !values.has_causal_sequences;
      if (values.has_out_scale && !isFp8(values.out_dtype))
        values.out_dtype = KILN_DTYPE_E4M3;
    }
  }
  return all;
}

} // namespace kiln::warm
