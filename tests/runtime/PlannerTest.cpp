// What the planner chooses for a call. Nothing is compiled.
#include <deque>
#include <functional>
#include <set>

#include <gtest/gtest.h>

#include "runtime/Attention/Counterparts.h"
#include "runtime/Attention/Planner.h"
#include "runtime/Attention/Plans/Forward.h"
#include "runtime/Attention/Plans/Gradients.h"

namespace kiln::attention {
namespace {

/// Of shapes alone.
class Call {
public:
  Call(int64_t queries, int64_t keys, int64_t heads, int64_t kvHeads, int64_t width = 128) {
    arguments.q = tensor({1, queries, heads, width});
    arguments.k = arguments.v = tensor({1, keys, kvHeads, width});
    arguments.lse = tensor({1, heads, queries}, KILN_DTYPE_F32);
  }

  Call &packed(int64_t sequences, int32_t longest = 0) {
    const kiln_tensor &q = *arguments.q;
    arguments.q = tensor({q.shape[1], q.shape[2], q.shape[3]});
    arguments.cu_seqlens_q = tensor({sequences + 1}, KILN_DTYPE_I32);
    options.max_seqlen_q = longest;
    return *this;
  }

  Call &paged() { return with(&Arguments::block_table); }

  /// A tensor whose shape the planner does not read.
  Call &with(TensorPlace place) {
    arguments.*place = tensor({1}, KILN_DTYPE_I32);
    return *this;
  }

  Call &masked(std::initializer_list<int64_t> shape) {
    return arguments.mask = tensor(shape, KILN_DTYPE_BOOL), *this;
  }

  Call &biased(std::initializer_list<int64_t> shape, kiln_dtype dtype = KILN_DTYPE_BF16) {
    return arguments.bias = tensor(shape, dtype), *this;
  }

  /// These two change every tensor so far.
  Call &on(kiln_device_type device) {
    for (kiln_tensor &each : *tensors)
      each.device.type = device;
    return *this;
  }

  Call &inF32() {
    for (kiln_tensor &each : *tensors)
      each.dtype = each.dtype == KILN_DTYPE_BF16 ? KILN_DTYPE_F32 : each.dtype;
    return *this;
  }

  Call &where(const std::function<void(Call &)> &change) { return change(*this), *this; }

  kiln_tensor *tensor(std::initializer_list<int64_t> shape, kiln_dtype dtype = KILN_DTYPE_BF16) {
    kiln_tensor &made = tensors->emplace_back(nullptr, dtype, kiln_device{KILN_DEVICE_CUDA, 0});
    for (const int64_t extent : shape) {
      for (int axis = 0; axis < made.rank; ++axis)
        made.strides[axis] *= extent;
      made.shape[made.rank] = extent, made.strides[made.rank++] = 1;
    }
    return &made;
  }

  /// The flags of all that is chosen.
  uint32_t choices(uint32_t forbidden = 0) const {
    kiln_plan_options given = options;
    given.forbidden = forbidden;
    const Options planned = planForward(given, arguments);
    uint32_t flags = 0;
    for (const auto &[flag, isChosen] :
         {std::pair(KILN_CHOICE_FOLD_HEADS, planned.compiled.foldsHeads),
          std::pair(KILN_CHOICE_SPLITS, planned.compiled.splits != KILN_SPLITS_NONE),
          std::pair(KILN_CHOICE_FEW_ROWS, planned.compiled.fewRows),
          std::pair(KILN_CHOICE_BLOCK_MASK, planned.compiled.blockMask == KILN_BLOCK_MASK_BUILT),
          std::pair(KILN_CHOICE_LATENT, planned.isLatent),
          std::pair(KILN_CHOICE_WITHOUT_LSE, planned.compiled.hasRoughWeights),
          std::pair(KILN_CHOICE_SHARE_PREFIXES, planned.compiled.sharesPrefixes),
          std::pair(KILN_CHOICE_TURN_VALUES, planned.compiled.turnsValues),
          std::pair(KILN_CHOICE_TILE_BIAS, planned.compiled.tilesBias),
          std::pair(KILN_CHOICE_FEW_KEYS, planned.compiled.hasFewKeys)})
      flags |= isChosen ? flag : 0;
    return flags;
  }

  kiln_plan_options options{};
  Arguments arguments{};

private:
  std::shared_ptr<std::deque<kiln_tensor>> tensors = std::make_shared<std::deque<kiln_tensor>>();
};

constexpr uint32_t kFolds = KILN_CHOICE_FOLD_HEADS, kSplits = KILN_CHOICE_SPLITS;
constexpr uint32_t kFew = KILN_CHOICE_FEW_ROWS, kDecodes = kFolds | kSplits | kFew;
constexpr uint32_t kFewKeys = KILN_CHOICE_FEW_KEYS;

void gathers(Call &call) { call.options.mask_mod = "", call.options.mask_gathers = true; }
void isInvariant(Call &call) { call.options.batch_invariant = true; }
void narrows(Call &call) { call.options.precision = KILN_DTYPE_E4M3; }
void lacksLse(Call &call) { call.arguments.lse = nullptr; }

void hasWideTable(Call &call) {
  call.arguments.block_table = call.tensor({64, 512}, KILN_DTYPE_I32);
}
template <int kLeft>
void hasWindow(Call &call) {
  static constexpr kiln_window kWindow{kLeft, 0};
  call.options.window = &kWindow;
}
void hasChunks(Call &call) { call.options.chunk = 1024; }

void hasOwnValues(Call &call) { call.arguments.v = call.tensor({1, 64, 1, 512}); }
void hasLatentValues(Call &call) {
  kiln_tensor *v = call.tensor({1, 64, 1, 576});
  v->shape[3] = 512;
  call.arguments.v = v;
}

struct Case {
  const char *what;
  Call call;
  uint32_t expected;
};

std::vector<Case> cases() {
  return {
      {"a long prompt", Call(4096, 4096, 32, 8), 0},
      {"one query", Call(1, 9, 4, 2), kFolds},
      {"one query, and no group", Call(1, 9, 4, 4), 0},
      {"a group that just fills a tile", Call(64, 9, 4, 2), kFolds},
      {"a group that just overflows it", Call(65, 9, 4, 2), 0},
      {"a query past one tile", Call(129, 9, 8, 2), kFolds},
      {"a query past two", Call(257, 9, 8, 2), 0},
      {"one packed sequence", Call(300, 9, 4, 2).packed(1), 0},
      {"many short ones", Call(300, 9, 4, 2).packed(30), kFolds},
      {"very many, with few keys", Call(49000, 49, 4, 4).packed(1000, 49), kFew | kFewKeys},
      {"the same, but longer", Call(200000, 256, 4, 4).packed(1000, 256), kFewKeys},
      {"many queries on few keys", Call(32768, 77, 4, 4), kFewKeys},
      {"the same, with wide heads", Call(32768, 77, 4, 4, 256), 0},
      {"a narrow window", Call(4096, 4096, 16, 4, 64).where(hasWindow<255>), kFewKeys},
      {"the same, on few tiles", Call(4096, 4096, 4, 4, 64).where(hasWindow<255>), 0},
      {"a wider one", Call(4096, 4096, 16, 4, 64).where(hasWindow<1023>), 0},
      {"a mean that fills a tile", Call(1280, 9, 8, 2).packed(10), 0},
      {"the same, if all are short", Call(1280, 9, 8, 2).packed(10, 200), kFolds},
      {"the same, if one is long", Call(1280, 9, 8, 2).packed(10, 1200), 0},

      {"keys that are not yet long", Call(17, 4096, 8, 8), 0},
      {"the same, for a step of decoding", Call(1, 4096, 8, 8), kSplits | kFew},
      {"a step on few keys", Call(1, 17, 8, 8), kSplits | kFew},
      {"a very short prompt", Call(16, 16, 8, 8), 0},
      {"long keys", Call(1, 8192, 8, 8), kSplits | kFew},
      {"long keys, with statistics", Call(1, 8192, 8, 8).with(&Arguments::highest), 0},
      {"a dense cache", Call(1, 100, 32, 8).with(&Arguments::seqused_k), kDecodes},
      {"a draft on pages", Call(16, 16, 32, 8).paged(), kDecodes},
      {"a longer draft", Call(17, 16, 32, 8).paged(), kFolds | kSplits},
      {"a prompt on pages", Call(256, 16, 32, 8).paged(), 0},
      {"a packed step of decoding", Call(64, 16, 32, 8).packed(64).paged(), kDecodes},
      {"the same, with a hint of a prompt", Call(99, 16, 32, 8).packed(64, 36).paged(),
       kFolds | kSplits},
      {"a mixed batch", Call(8192, 16, 32, 8).packed(2).paged(), kFolds | kSplits},
      {"a hint that leaves room for a decode", Call(8192, 16, 32, 8).packed(2, 8191).paged(),
       kFolds | kSplits},
      {"one that leaves each sequence a prompt", Call(8192, 16, 32, 8).packed(2, 7168).paged(), 0},
      {"the same, with few heads", Call(8192, 16, 8, 2).packed(2, 7168).paged(), kFolds | kSplits},
      {"a step on much memory", Call(64, 16, 32, 8).packed(64).where(hasWideTable),
       kDecodes | KILN_CHOICE_SHARE_PREFIXES},
      {"the same, in chunks", Call(64, 16, 32, 8).packed(64).where(hasWideTable).where(hasChunks),
       kDecodes},
      {"a planned step", Call(64, 16, 32, 8).packed(64).paged().with(&Arguments::step),
       kDecodes | KILN_CHOICE_SHARE_PREFIXES},
      {"an invariant prompt", Call(4096, 4096, 32, 8).where(isInvariant), kDecodes},

      {"a mask that gathers", Call(256, 256, 4, 2).where(gathers), KILN_CHOICE_BLOCK_MASK},
      {"the same, on few keys", Call(256, 255, 4, 2).where(gathers), 0},
      {"the same, with lengths", Call(256, 256, 4, 2).where(gathers).with(&Arguments::seqused_k),
       0},
      {"a mask that heads share", Call(256, 256, 4, 2).masked({256, 256}), KILN_CHOICE_BLOCK_MASK},
      {"one for each head", Call(256, 256, 4, 2).masked({4, 256, 256}), 0},
      {"one for the keys", Call(256, 256, 1, 1).masked({256}), KILN_CHOICE_BLOCK_MASK},

      {"a bias", Call(256, 256, 4, 2).biased({256, 256}), KILN_CHOICE_TILE_BIAS},
      {"one with odd rows", Call(256, 255, 4, 2).biased({256, 255}), 0},
      {"one for the queries", Call(256, 256, 4, 2).biased({256, 1}), 0},
      {"one in float32", Call(256, 256, 4, 2).biased({256, 256}, KILN_DTYPE_F32), 0},
      {"one beside wide heads", Call(256, 256, 4, 2, 256).biased({256, 256}), 0},

      {"MLA", Call(1, 64, 16, 1, 576).where(hasLatentValues), kDecodes | KILN_CHOICE_LATENT},
      {"values of their own", Call(1, 64, 16, 1, 576).where(hasOwnValues), kDecodes},

      {"fp8", Call(512, 512, 4, 4).where(narrows), 0},
      {"long fp8", Call(1024, 1024, 8, 2).where(narrows), KILN_CHOICE_TURN_VALUES},
      {"the same, with smaller groups", Call(1024, 1024, 8, 4).where(narrows), 0},
      {"the same, on few keys", Call(4096, 512, 8, 2).where(narrows), 0},
      {"fp8 with no lse", Call(512, 512, 4, 4).where(narrows).where(lacksLse),
       KILN_CHOICE_WITHOUT_LSE},
      {"the same, but invariant",
       Call(512, 512, 4, 4).where(narrows).where(lacksLse).where(isInvariant), kSplits | kFew},
  };
}

TEST(Planner, ChoosesWhatSuitsEachCall) {
  for (const auto &[what, call, expected] : cases())
    EXPECT_EQ(call.choices(), expected) << what;
}

Call latentCall(int64_t heads, kiln_dtype cached) {
  Call call(1, 16, heads, 1, 64);
  call.arguments.qv = call.tensor({1, 1, heads, 512});
  call.arguments.k = call.tensor({1, 16, 1, 64}, cached);
  call.arguments.v = call.tensor({1, 16, 1, 512}, cached);
  return call.paged();
}

TEST(Planner, FewRowsDecodeInOneLaunch) {
  const auto rowsOf = [](const Call &call) {
    return planForward(call.options, call.arguments).compiled.decodeRows;
  };
  EXPECT_EQ(rowsOf(Call(1, 16, 32, 4).paged()), 8);
  EXPECT_EQ(rowsOf(Call(3, 16, 32, 8).paged()), 16);
  EXPECT_EQ(rowsOf(Call(1, 16, 8, 8).paged()), 8);
  EXPECT_EQ(rowsOf(Call(1, 16, 8, 8).paged().on(KILN_DEVICE_CPU)), 1);
  EXPECT_EQ(rowsOf(Call(1, 16, 16, 8, 256).paged()), 8);
  EXPECT_EQ(rowsOf(Call(1, 16, 16, 1, 256).paged()), 16);
  EXPECT_EQ(rowsOf(latentCall(16, KILN_DTYPE_E4M3)), 16);
  for (const Call &other :
       {latentCall(16, KILN_DTYPE_BF16), latentCall(32, KILN_DTYPE_E4M3),
        Call(5, 16, 32, 8).paged(), Call(2, 16, 16, 1, 256).paged(), Call(1, 16, 8, 8, 512).paged(),
        Call(1, 16, 8, 8, 100).paged(), Call(1, 16, 8, 8).paged().where(isInvariant)})
    EXPECT_EQ(rowsOf(other), 0);
}

TEST(Planner, SomeCallMissesEachChoiceThatIsSwitchedOff) {
  constexpr uint32_t kOfBackward = KILN_CHOICE_ONE_PASS | KILN_CHOICE_CUT_GROUPS;
  for (uint32_t choice = 1; choice <= KILN_CHOICE_FEW_KEYS; choice *= 2) {
    const auto misses = [&](const Case &each) {
      return (each.expected & ~each.call.choices(choice) & choice) != 0;
    };
    EXPECT_TRUE((choice & kOfBackward) != 0 || std::ranges::any_of(cases(), misses)) << choice;
  }
}

TEST(Planner, BackwardCutsGroupsOnFewKeys) {
  const auto cuts = [](Call call, uint32_t forbidden = 0) {
    call.options.forbidden = forbidden;
    return planBackward(call.options, {}, call.arguments, {}).cutsGroups;
  };
  EXPECT_TRUE(cuts(Call(2048, 2048, 8, 1)));
  EXPECT_FALSE(cuts(Call(2048, 2048, 8, 1), KILN_CHOICE_CUT_GROUPS));
  EXPECT_FALSE(cuts(Call(2048, 2048, 8, 1).where(isInvariant)));
  EXPECT_FALSE(cuts(Call(2048, 2048, 8, 8)));
  EXPECT_FALSE(cuts(Call(8192, 8192, 32, 8)));
}

/// `modulesOn` gives those of one call, for each target.
void expectCounterparts(const std::function<std::vector<Module>(Target)> &modulesOn) {
  const std::array targets{kCpuTarget, kHopperTarget, targetNamed("sm_80", "")};
  for (const Target &from : targets)
    for (const Target &to : targets) {
      std::set<nlohmann::json> warmed;
      for (const Module &recorded : modulesOn(from))
        for (const Module &each : counterpartsOf(recorded, to))
          warmed.emplace(each);
      for (const Module &needed : modulesOn(to))
        EXPECT_TRUE(warmed.contains(needed))
            << nlohmann::json(needed) << " from " << from.name << " to " << to.name;
    }
}

TEST(Planner, DecodeOnOneDeviceWarmsAnother) {
  for (const int64_t heads : {2, 4, 16, 32})
    for (const int64_t width : {64, 256, 512})
      for (const bool isF32 : {false, true})
        expectCounterparts([&](Target target) {
          Call call(1, 16, heads, 2, width);
          call.options.share_prefixes = true;
          (isF32 ? call.inF32() : call).paged().on(target.deviceType);
          return ForwardPlan::modules(planForward(call.options, call.arguments).compiled);
        });
}

TEST(Planner, BackwardOnOneDeviceWarmsAnother) {
  for (uint32_t wanted = 1; wanted < KILN_GRADIENT_BIAS; ++wanted)
    for (const int64_t width : {64, 160, 256, 512})
      expectCounterparts([&](Target target) {
        Call call(300, 300, 4, 2, width);
        call.on(target.deviceType).options.causal = true;
        const BackwardOptions planned = planBackward(call.options, {}, call.arguments, {});
        return GradientKernels::modules({.forward = planned.forward.compiled,
                                         .gradients = wanted,
                                         .incomingDtype = KILN_DTYPE_BF16,
                                         .prefersOnePass = planned.prefersOnePass,
                                         .cutsGroups = planned.cutsGroups},
                                        target);
      });
}

TEST(Planner, KeepsWhatTheCallerHasChosen) {
  Call call(4096, 4096, 4, 4);
  call.options = {.fold_heads = true, .splits = KILN_SPLITS_BALANCED, .few_rows = true};
  EXPECT_EQ(call.choices(), kDecodes);
}

TEST(Planner, NumbersAndLengthsChangeNothingThatIsCompiled) {
  const auto compiled = [](int length, float number) {
    Call call(length, int64_t{2} * length, 8, 8);
    const kiln_window window{length, length, length};
    call.options = {.scale = &number, .window = &window, .chunk = length, .softcap = number};
    call.arguments.key_offset = length;
    return planForward(call.options, call.arguments).compiled;
  };
  EXPECT_EQ(compiled(300, 0.5), compiled(1234, 50));
}

} // namespace
} // namespace kiln::attention
