#include "runtime/Attention/Migration.h"

#include "runtime/Attention/Plans/BlockMask.h"
#include "runtime/Attention/Plans/Converter.h"
#include "runtime/Attention/Plans/Decoder.h"
#include "runtime/Attention/Plans/Forward.h"
#include "runtime/Attention/Plans/Splitter.h"
#include "runtime/Attention/Plans/Turner.h"

namespace kiln::attention {
namespace {

/// Whether this is a kernel of attention that walks over whole sequences, in full tiles.
bool walksWhole(const Module &module) {
  const nlohmann::json &constants = module.constants;
  return (module.name == "attention_forward" || module.name == "attention_backward_queries" ||
          module.name == "attention_backward_keys") &&
         constants.value("splits", "Whole") == "Whole" && !constants.value("FEW_ROWS", false);
}

/// Training in 16 bits keeps the output's remainder.
void addRemainders(std::vector<Module> &all) {
  const Module module = all.front();
  const nlohmann::json &constants = module.constants, kept{{"remainder", "Remainder"}};
  if (module.name != "attention_forward") {
    all.push_back(GradientKernels::rowsModule(constants, constants.at("T")).with(kept));
  } else if (constants.value("PAGE_SIZE", 0) == 0 && constants.value("qv", "None") == "None") {
    all.push_back(module.with(kept));
    if (constants.value("splits", "Whole") != "Whole")
      all.push_back(Splitter::mergeModule(all.back().constants));
  }
}

/// Quantising centres the keys, and puts the rows of a cache in order.
void addCentring(std::vector<Module> &all) {
  Module plain = all.front();
  std::erase(plain.constants["key_lengths"].get_ref<nlohmann::json::array_t &>(), "Slabs");
  Module shifted = plain;
  nlohmann::json &score = shifted.constants["score"];
  score.insert(score.begin(), "Shift");

  for (const Module &module : {plain, shifted}) {
    if (module.constants != all.front().constants)
      all.push_back(module);
    if (module.name == "attention_backward_queries")
      all.push_back(module.with({{"centres", "Centres"}}));
  }
  if (plain.name == "attention_forward") {
    const nlohmann::json wide = all.front().with({{"T", plain.constants["OUT_T"]}}).constants;
    std::ranges::copy(Narrower::modules(wide), std::back_inserter(all));
    all.push_back(plain.with({{"shift", "RowShift"}}));
    const kiln_splits splits =
        plain.constants.value("INVARIANT", false) ? KILN_SPLITS_INVARIANT : KILN_SPLITS_BALANCED;
    if (plain.constants.value("splits", "Whole") != "Whole")
      std::ranges::copy(Splitter::modules(splits, all.back().constants), std::back_inserter(all));
  } else {
    all.push_back(GradientKernels::rowsModule(plain.constants, plain.constants["GRADIENT_T"])
                      .with({{"shift", "ShiftedLse"}}));
    all.push_back(Converter::centresModule(plain.constants["HEAD_DIM"]));
  }
}

/// Backward in fp8 reads digests, and then has the registers for both k and v more often.
void addDigests(std::vector<Module> &all) {
  for (const Module &module : std::vector(all)) {
    const bool isForKeys = module.name == "attention_backward_keys";
    if ((!isForKeys && module.name != "attention_backward_queries") ||
        !Digests::suit(module.constants))
      continue;
    const Module reader = Digests::reader(module);
    all.push_back(reader);
    for (const bool ofKeys : {true, false})
      all.push_back(Digests::writer(module.constants, ofKeys));
    if (isForKeys && GradientKernels::areJointEverywhere(reader.constants))
      all.push_back(reader.with({{"KEY_GRADIENT", true}, {"VALUE_GRADIENT", true}}));
  }
}

/// A step of decoding is split even on short dense keys.
void addShortSteps(std::vector<Module> &all, const Module &forward) {
  const nlohmann::json &constants = forward.constants;
  if (!walksWhole(forward) || constants.at("query_layout") != "Dense" ||
      constants.at("key_layout") != "Dense" || constants.value("statistics", "None") != "None" ||
      constants.contains("shift") || constants.value("key_blocks", "EveryBlock") != "EveryBlock")
    return;
  const Module split = forward.with({{"splits", "Splits"}, {"FEW_ROWS", true}});
  all.push_back(split);
  std::ranges::copy(Splitter::modules(KILN_SPLITS_BALANCED, split.constants),
                    std::back_inserter(all));
}

/// Many short sequences get low tiles.
void addLowTiles(std::vector<Module> &all, const Module &forward) {
  const nlohmann::json &constants = forward.constants;
  if (walksWhole(forward) && constants.at("T") != "e4m3" && constants.value("PAGE_SIZE", 0) == 0)
    all.push_back(forward.with({{"FEW_ROWS", true}, {"INVARIANT", true}}));
}

/// So do queries that see few keys.
void addFewKeys(std::vector<Module> &all, const Module &module) {
  const nlohmann::json &constants = module.constants;
  const int width = std::max(constants.at("HEAD_DIM"), constants.at("VALUE_DIM"));
  const nlohmann::json cached = constants.value("KV_T", constants.at("T"));
  const bool isWhole = constants.value("splits", "Whole") == "Whole";
  const bool mayBeShort = isWhole && constants.value("PAGE_SIZE", 0) == 0;
  const bool mayBeNarrow = constants.at("visible").dump().find("WindowLeft") != std::string::npos &&
                           (isWhole || !constants.value("FEW_ROWS", false));
  if ((cached == "f16" || cached == "bf16") &&
      ((mayBeShort && width <= kWidestOnFewKeys) || (mayBeNarrow && width <= kWidestOnFewSeen)))
    all.push_back(module.with({{"FEW_KEYS", true}}));
}

/// More callers give max_seqlen_q, by which packed queries may be folded, or have few rows.
void addHinted(std::vector<Module> &all, const Module &forward) {
  const nlohmann::json &constants = forward.constants;
  if (constants.at("query_layout") != "Packed" || constants.value("INVARIANT", false) ||
      constants.value("qv", "None") != "None")
    return;
  if (walksWhole(forward))
    all.push_back(forward.with({{"FOLD_HEADS", !constants.value("FOLD_HEADS", false)}}));
  else
    all.push_back(forward.with({{"FEW_ROWS", !constants.value("FEW_ROWS", false)}}));
}

/// A packed batch of nothing but prompts is neither split nor folded, though it is on pages.
void addWholePrompts(std::vector<Module> &all, const Module &forward) {
  const nlohmann::json &constants = forward.constants;
  if (constants.value("splits", "Whole") != "Whole" && !constants.value("FEW_ROWS", false) &&
      constants.value("PAGE_SIZE", 0) > 0 && constants.at("query_layout") == "Packed")
    all.push_back(forward.with({{"splits", "Whole"}, {"FOLD_HEADS", false}}));
}

/// Long calls in fp8 transpose their values first.
void addTurning(std::vector<Module> &all, const Module &forward) {
  const nlohmann::json &constants = forward.constants;
  if (constants.at("T") != "e4m3" || constants.value("PAGE_SIZE", 0) > 0 ||
      constants.value("splits", "Whole") != "Whole" || constants.value("FOLD_HEADS", false) ||
      constants.value("FEW_ROWS", false) || constants.value("STRIDED", false))
    return;
  all.insert(all.end(), {forward.with({{"turned", "TurnedValues"}}), Turner::module(constants)});
}

/// A bias in 16 bits may be loaded in bulk.
void addTiledBias(std::vector<Module> &all, Module module) {
  nlohmann::json &constants = module.constants, &score = constants["score"];
  if (score.empty() || score.back() != "Bias" || constants.at("BIAS_T") == "f32" ||
      (constants.at("T") != "f16" && constants.at("T") != "bf16") ||
      std::max(constants.at("HEAD_DIM"), constants.at("VALUE_DIM")) > kWidestBesideBias)
    return;
  score.back() = "TiledBias";
  all.push_back(module);
}

/// A mask in memory may get a block mask.
void addMaskLists(std::vector<Module> &all, Module module) {
  nlohmann::json &constants = module.constants;
  const Listed listed = constants.contains("key_blocks") ? Listed::Keys : Listed::Queries;
  nlohmann::json &blocks = constants[listed == Listed::Keys ? "key_blocks" : "query_blocks"];
  const nlohmann::json &visible = constants.at("visible");
  if (visible.empty() || visible.back() != "BoolMask" || blocks != "EveryBlock" ||
      constants.at("mask_mod") != "None" || constants.at("query_layout") != "Dense" ||
      constants.at("key_layout") != "Dense" || !constants.at("query_lengths").empty() ||
      !constants.at("key_lengths").empty())
    return;
  blocks = "BlockLists", constants["MASK_IS_LISTED"] = true;
  all.insert(all.end(), {module, blockMaskBuilder(module, Listed::Keys)});
  if (module.name != "attention_forward")
    all.push_back(blockMaskBuilder(module, Listed::Queries));
}

/// Invariant plans give prompts a kernel of their own.
void addRoutes(std::vector<Module> &all, const Module &forward) {
  const nlohmann::json &constants = forward.constants;
  if (!constants.value("INVARIANT", false) || constants.value("qv", "None") != "None")
    return;
  const std::vector<Module> both = ForwardPlan::repliesAndPrompts(forward);
  all.insert(all.end(), both.begin(), both.end());
  if (constants.value("splits", "Whole") != "Whole")
    all.push_back(Splitter::modules(KILN_SPLITS_INVARIANT, both.front().constants).front());
}

} // namespace

std::vector<Module> successorsOf(Module recorded) {
  // Only the first release's kernels with dots had this constant.
  const bool isOld = recorded.constants.erase("DOT_T") > 0;
  std::vector all{recorded};
  nlohmann::json &constants = recorded.constants;
  if (!isOld || constants["finish"] == "Delayed")
    return all;

  if (constants["T"] == "f16" || constants["T"] == "bf16")
    addRemainders(all);
  if (constants["q_descale"] == "PerWideBlock" && constants.value("PAGE_SIZE", 0) == 0)
    addCentring(all);
  addDigests(all);
  const auto forEachForward = [&](auto add) {
    for (const Module &module : std::vector(all))
      if (module.name == "attention_forward")
        add(all, module);
  };
  forEachForward(addHinted);
  forEachForward(addShortSteps);
  for (const auto add : {addTiledBias, addMaskLists})
    for (const Module &module : std::vector(all))
      if (walksWhole(module) && !module.constants.value("FOLD_HEADS", false))
        add(all, module);
  for (const Module &module : std::vector(all))
    if (module.name == "attention_forward") {
      std::ranges::copy(Decoder::standIns(module, /*isForCpu=*/false), std::back_inserter(all));
      addLowTiles(all, module);
      addWholePrompts(all, module);
      addRoutes(all, module);
      addTurning(all, module);
    }
  for (const Module &module : std::vector(all))
    if (module.name == "attention_forward" || walksWhole(module))
      addFewKeys(all, module);
  for (const Module &module : std::vector(all))
    if (module.name == "attention_forward" && module.constants["T"] == "e4m3" &&
        !module.constants.contains("shift"))
      all.push_back(module.with({{"EXACT_WEIGHTS", false}}));
    else if (module.name == "attention_backward_queries" ||
             module.name == "attention_backward_keys")
      all.insert(all.end(),
                 {GradientKernels::totalsModule(module), GradientKernels::twinForHugeRows(module)});
  if (recorded.name == "attention_backward_keys")
    all.push_back(GroupParts::module(constants));
  return all;
}

} // namespace kiln::attention
