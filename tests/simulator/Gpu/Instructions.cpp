#include "tests/simulator/Gpu/Instructions.h"

#include <algorithm>
#include <utility>

#include "tests/simulator/Gpu/Rules.h"

namespace kiln::simulator {
namespace {

Model loadShared(Groups groups) {
  return [bytes = number(groups[1])](Block &b, Operands o) {
    b.shared.load(o.get(1), o.at(0), bytes);
  };
}

Model storeShared(Groups groups) {
  return [bytes = number(groups[1])](Block &b, Operands o) {
    b.shared.store(o.get(1), o.at(0), bytes, b.threads.current());
  };
}

uint64_t &counterAt(Block &b, uint64_t address) {
  return *reinterpret_cast<uint64_t *>(b.global.at(address, sizeof(uint64_t), sizeof(uint64_t)));
}

void addToCounter(Block &b, Operands o) {
  uint64_t &held = counterAt(b, o.get<uint64_t>(1));
  o.set(0, std::exchange(held, held + o.get<uint64_t>(2)));
}

void readCounter(Block &b, Operands o) { o.set(0, counterAt(b, o.get<uint64_t>(1))); }

void swapIfEqual(Block &b, Operands o) {
  uint64_t &held = counterAt(b, o.get<uint64_t>(2));
  const bool isEqual = held == o.get<uint64_t>(3);
  o.set(0, std::exchange(held, isEqual ? o.get<uint64_t>(4) : held));
  o.set(1, isEqual);
}

const std::vector<Rule> &commonRules() {
  static const std::vector<Rule> table{
      {R"(load ([1248]|16) bytes in addrspace\(3\))", loadShared},
      {R"(store ([1248]|16) bytes in addrspace\(3\))", storeShared},
      {R"(add 8 bytes in addrspace\(1\)|atom.acq_rel.gpu.global.add.u64 \$, \[\$\], \$;)",
       addToCounter},
      {R"(ld.acquire.gpu.global.u64 \$, \[\$\];)", readCounter},
      {R"(cmpxchg 8 bytes in addrspace\(1\))", swapIfEqual},
  };
  return table;
}

constexpr std::string_view kGuard = "@$ ";

std::string withVectorsCounted(std::string text) {
  for (size_t open = 0; (open = text.find("{$", open)) != std::string::npos;) {
    const std::string list = text.substr(open + 1, text.find('}', open) - open - 1);
    text.replace(open + 1, list.size(), std::to_string(std::ranges::count(list, '$')));
  }
  return text;
}

Model modelOf(const std::string &text) {
  for (const auto &rules : {commonRules, ptxRules, amdgcnRules})
    for (const Rule &rule : rules())
      if (std::smatch groups; std::regex_match(text, groups, rule.pattern))
        return rule.make(groups);
  fault("there is no model for `{}`", text);
}

} // namespace

Instruction::Instruction(std::string_view spelling)
    : isGuarded(spelling.starts_with(kGuard)),
      text(withVectorsCounted(std::string(spelling.substr(isGuarded ? kGuard.size() : 0)))),
      model(modelOf(text)) {}

} // namespace kiln::simulator
