#include "runtime/Attention/Counterparts.h"

#include "runtime/Attention/Plans/Decoder.h"
#include "runtime/Attention/Plans/Gradients.h"
#include "runtime/Attention/Plans/Splitter.h"

namespace kiln::attention {
namespace {

/// Whether two passes give those gradients with this variant of the kernel for keys.
bool isNeededFor(const Module &keys, uint32_t wanted) {
  const std::vector needed = GradientKernels::keysModules(
      keys, (wanted & KILN_GRADIENT_K) != 0, (wanted & KILN_GRADIENT_V) != 0, kCpuTarget);
  return std::ranges::count(needed, keys.constants, &Module::constants) > 0;
}

std::vector<Module> onCpu(const Module &module) {
  const nlohmann::json &constants = module.constants;
  std::vector<Module> all;
  if (module.name == "attention_decode" && !constants.contains("BLOCK_Q")) {
    for (const int rows : Decoder::heightsFor(constants, /*isForCpu=*/true))
      if (Decoder::heightOnGpu(rows) == constants.at("ROWS"))
        all.push_back(module.with({{"BLOCK_Q", rows}}));
    return all;
  }

  all.push_back(module);
  if (module.name == "attention_forward" && constants.at("T") == "f32")
    std::ranges::copy(Decoder::standIns(module, /*isForCpu=*/true), std::back_inserter(all));
  if (module.name == "attention_backward_queries" && QuerySums::suit(constants))
    all.insert(all.end(), {QuerySums::adder(module, KILN_GRADIENT_Q), QuerySums::finisher(module)});
  if (module.name == "attention_backward_keys" && QuerySums::suit(constants))
    for (uint32_t wanted = KILN_GRADIENT_K; wanted < KILN_GRADIENT_BIAS; ++wanted)
      if (isNeededFor(module, wanted))
        all.push_back(QuerySums::adder(module, wanted));
  return all;
}

std::vector<Module> onGpu(Module module, Target target) {
  nlohmann::json &constants = module.constants;
  if (module.name == "attention_backward_sums")
    return QuerySums::twoPasses(module, target);
  if (module.name == "attention_backward_all") {
    std::vector all = QuerySums::twoPasses(module, target);
    all.push_back(GroupParts::module(constants));
    return all;
  }
  if (module.name != "attention_decode")
    return {module};
  constants.erase("BLOCK_Q");
  if (constants.at("T") != "f32")
    return {module};

  module.name = "attention_forward";
  constants.erase("ROWS");
  constants.update({{"FEW_ROWS", true}, {"splits", "Splits"}, {"key_blocks", "EveryBlock"}});
  const auto [split, merge] = Splitter::modules(KILN_SPLITS_BALANCED, constants);
  return {module.with({{"FOLD_HEADS", true}}), module.with({{"FOLD_HEADS", false}}), split, merge};
}

/// The kernel for keys may be one of a pair on one target, and stand for both on another.
std::vector<Module> regrouped(const Module &module, Target target) {
  const nlohmann::json &constants = module.constants;
  if (module.name != "attention_backward_keys" || GradientKernels::areJointEverywhere(constants))
    return {module};
  std::vector both = GradientKernels::keysModules(module, true, true, target);
  if (constants.value("KEY_GRADIENT", true) && constants.value("VALUE_GRADIENT", true))
    return both;
  return both.size() == 1 ? std::vector{module, both.front()} : std::vector{module};
}

} // namespace

std::vector<Module> counterpartsOf(const Module &recorded, Target target) {
  std::vector<Module> all;
  for (const Module &module : regrouped(recorded, target))
    std::ranges::copy(target.deviceType == KILN_DEVICE_CPU ? onCpu(module) : onGpu(module, target),
                      std::back_inserter(all));
  return all;
}

} // namespace kiln::attention
