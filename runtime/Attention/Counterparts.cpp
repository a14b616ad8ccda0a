#include "runtime/Attention/Counterparts.h"

#include "runtime/Attention/Plans/Decoder.h"
#include "runtime/Attention/Plans/Gradients.h"
#include "runtime/Attention/Plans/Splitter.h"

namespace kiln::attention {
namespace {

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
  const bool isForQueries = module.name == "attention_backward_queries";
  if ((!isForQueries && module.name != "attention_backward_keys") || !QuerySums::suit(constants))
    return all;
  for (uint32_t wanted = 1; wanted < KILN_GRADIENT_BIAS; ++wanted)
    if (((wanted & KILN_GRADIENT_Q) != 0) == isForQueries)
      all.push_back(QuerySums::adder(module, wanted));
  if (isForQueries)
    all.push_back(QuerySums::finisher(module));
  return all;
}

std::vector<Module> onGpu(Module module) {
  nlohmann::json &constants = module.constants;
  if (module.name == "attention_backward_all" || module.name == "attention_backward_sums")
    return QuerySums::twoPasses(module);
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

} // namespace

std::vector<Module> counterpartsOf(const Module &recorded, kiln_device_type device) {
  return device == KILN_DEVICE_CPU ? onCpu(recorded) : onGpu(recorded);
}

} // namespace kiln::attention
