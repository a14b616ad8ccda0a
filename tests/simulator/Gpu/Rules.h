// How the text of an instruction leads to its model.
#pragma once

#include <regex>

#include "tests/simulator/Gpu/Fault.h"
#include "tests/simulator/Gpu/Instructions.h"

namespace kiln::simulator {

using Groups = const std::smatch &;
using Lanes = const WarpOperands &;

/// A regular expression for an instruction's text, and its model given the groups that matched.
struct Rule {
  Rule(const char *pattern, std::function<Model(Groups)> make)
      : pattern(pattern), make(std::move(make)) {}
  Rule(const char *pattern, const Model &model) : Rule(pattern, [=](Groups) { return model; }) {}

  std::regex pattern;
  std::function<Model(Groups)> make;
};

inline int number(const std::ssub_match &digits) { return std::stoi(digits.str()); }

const std::vector<Rule> &ptxRules();
const std::vector<Rule> &amdgcnRules();

} // namespace kiln::simulator
