// AMD's LDS has 32 banks of a word. It serves a wave in groups of lanes, and takes longer if a
// group wants two words of one bank.

#include <map>
#include <set>

#include "tests/simulator/Harness.h"

namespace kiln::simulator {
namespace {

constexpr int kBanks = 32, kWaveLanes = 64;

/// A read of 16 bytes pairs lanes 0 to 3 with 20 to 23, 4 to 7 with 16 to 19, and so on.
int groupOf(int lane, int bytes, bool isRead) {
  if (bytes == 16 && isRead)
    return lane / 32 * 4 + (lane / 4 % 4 ^ lane / 16 % 2);
  return lane / std::min(kBanks, kBanks * 4 / bytes);
}

/// Watches accesses. The lanes of a wave make the same ones, unless some skip a store.
class Conflicts {
public:
  bool operator()(const Step &step) {
    if (!step.is("addrspace(3)"))
      return false;
    const bool isRead = step.is("load");
    const int bytes = std::stoi(std::string(step.text.substr(step.text.find(' '))));
    const int group =
        step.thread / kWaveLanes * kWaveLanes + groupOf(step.thread % kWaveLanes, bytes, isRead);
    auto &words =
        wanted[{step.text, visits[{step.text.data(), step.thread}]++, step.text.data(), group}];
    for (int offset = 0; offset < bytes; offset += 4)
      words.insert((step.operands.get(1) + offset) / 4);
    return false;
  }

  /// For each kind of access, the most words that any group wanted of one bank.
  std::map<std::string, int> worst() const {
    std::map<std::string, int> found;
    for (const auto &[key, words] : wanted) {
      std::array<int, kBanks> counts{};
      int &most = found[std::string(std::get<0>(key))];
      for (const uint32_t word : words)
        most = std::max(most, ++counts[word % kBanks]);
    }
    return found;
  }

private:
  std::map<std::pair<const char *, int>, int> visits;
  std::map<std::tuple<std::string_view, int, const char *, int>, std::set<uint32_t>> wanted;
};

class Banks : public Simulated, public testing::WithParamInterface<std::tuple<kiln_dtype, int>> {};

TEST_P(Banks, AttentionHasNoConflicts) {
  const auto [dtype, width] = GetParam();
  useChip("gfx942");
  const Array zeros({1, 128, 1, width});
  const Tensor x(dtype, zeros), out(KILN_DTYPE_BF16, zeros);
  const Plan plan({.device = gpu(), .dtype = dtype, .head_dim = width});
  const Buffer workspace(gpu(), plan.workspaceBytes());

  Conflicts conflicts;
  configure({.sabotage = std::ref(conflicts)});
  plan.run({.q = &x, .k = &x, .v = &x, .out = &out},
           {.workspace = workspace.data(), .workspace_bytes = workspace.size()});
  EXPECT_THAT(conflicts.worst(), testing::AllOf(testing::SizeIs(testing::Ge(3)),
                                                testing::Each(testing::Pair(testing::_, 1))));
}

INSTANTIATE_TEST_SUITE_P(, Banks,
                         testing::Combine(testing::Values(KILN_DTYPE_BF16, KILN_DTYPE_E4M3),
                                          testing::Values(64, 128, 256)));

} // namespace
} // namespace kiln::simulator
