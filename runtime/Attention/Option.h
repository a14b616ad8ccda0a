// What the declaration of an option can say. Declarations.h has them all.
#pragma once

#include <cmath>
#include <optional>
#include <variant>

#include <kiln/kiln.h>

#include "runtime/Attention/Run/Name.h"

namespace kiln::attention {

/// kiln_plan_options, with a plain field for each number that it nests or points to.
struct Values : kiln_plan_options {
  std::optional<float> givenScale;
  int64_t left = -1, right = -1, leadingKeys = 0;
  int32_t qBlock = 0, kBlock = 0, vBlock = 0;

  /// How many positions a window spans beside the query's own, if both its sides end.
  std::optional<int64_t> reach() const {
    const int64_t ahead = causal ? 0 : right;
    return left >= 0 && ahead >= 0 ? std::optional(left + ahead) : std::nullopt;
  }

  static Values of(const kiln_plan_options &given) {
    const kiln_window sides = given.window ? *given.window : kiln_window{-1, -1, 0};
    const auto [q, k, v] = given.descale_blocks;
    Values values{given, {}, sides.left, sides.right, sides.leading_keys, q, k, v};
    if (given.scale)
      values.givenScale = *given.scale;
    values.scale = nullptr, values.window = nullptr;
    return values;
  }

  /// The result points to this and to `sides`.
  kiln_plan_options inC(kiln_window &sides) const {
    kiln_plan_options options = *this;
    options.struct_size = sizeof options;
    options.scale = givenScale ? &*givenScale : nullptr;
    options.window = &(sides = {left, right, leadingKeys});
    options.descale_blocks = {qBlock, kBlock, vBlock};
    return options;
  }
};

using Arguments = kiln_plan_arguments;
using TensorPlace = const kiln_tensor *Arguments::*;

/// Where an option's value lies, which also gives its type. Of a choice, true sets the option's
/// announcement, and false forbids it.
using Place = std::variant<bool Values::*, int32_t Values::*, int64_t Values::*, float Values::*,
                           std::optional<float> Values::*, kiln_dtype Values::*,
                           const char *Values::*, kiln_choice, int64_t Arguments::*, TensorPlace>;

/// The shape of a tensor, as <kiln/attention.h> writes it.
enum class Form : uint8_t {
  None,
  PerSequence, ///< (B), of 32 or 64 bits
  Flags,       ///< (B), of bools
  Starts,      ///< (B + 1), of 32 or 64 bits
  Bounds,      ///< (B + 1)
  Table,       ///< (B, any)
  List,        ///< (any)
  PerHead,     ///< (H)
  Slopes,      ///< (H) or (B, H)
  Scores,
  Mask, ///< As scores, or flat.
  Bits,
  Tree,  ///< (B, n, n)
  Picks, ///< (B, Sq, Hk, n), of 32 or 64 bits
  Outs,  ///< As out.
  Seed,
  Number,
  Descale, ///< It depends on its block, so Descales.h reads it.
  Blocks,  ///< One of a block mask's lists, which BlockMask.h reads together.
};

/// How a plan's options say that its runs give an argument.
struct Announcement {
  const char *field = nullptr;
  bool (*isSet)(const Values &) = nullptr;
  void (*set)(Values &) = nullptr; ///< Null if only the caller can.
};

/// What the planner needs to know of an option that is on.
enum Trait : uint8_t {
  kRagged = 1,    ///< Sequences differ in length or place, which no block mask can follow.
  kOfCache = 2,   ///< It suggests decoding.
  kServing = 4,   ///< It has no backward pass.
  kMoves = 8,     ///< Kernels do arithmetic on positions, which then need room on both sides.
  kAbsolute = 16, ///< It would notice if all of a row's scores were shifted.
  kRefines = 32,  ///< Its hook takes the place of the one before it.
  kAlike = 64,    ///< It does the same to every key that comes before a sequence's queries.
};

struct Option {
  /// Turns on the hook `name` of a kernel's parameter `slot`, and is the value of its `field`.
  constexpr Option hook(const char *slot, const char *name, const char *field = nullptr) const {
    Option option = field ? fills(slot, field) : *this;
    option.slot = slot, option.hookName = name;
    return option;
  }

  /// Is the value of a field of another option's hook.
  constexpr Option fills(const char *slot, const char *field) const {
    Option option = *this;
    option.parameter = Name::of(slot) / Name::of(field);
    return option;
  }

  constexpr Option is(int more) const {
    Option option = *this;
    option.traits |= more;
    return option;
  }

  constexpr Option offAt(int value) const {
    Option option = *this;
    option.off = value;
    return option;
  }

  /// Without the "[0]" that marks each part of a tuple.
  constexpr std::string_view keyword() const { return name.substr(0, name.find('[')); }

  std::string_view name;
  Place place;
  Announcement announced{};
  Form form = Form::None;
  const char *slot = nullptr, *hookName = nullptr;
  std::optional<Name> parameter{};
  int traits = 0;
  int off = 0; ///< Of a number: its default, which is also its least.
};

} // namespace kiln::attention
