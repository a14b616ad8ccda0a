// The name of a kernel's parameter, hashed, so that a run finds its operands without reading text.
#pragma once

#include <cstdint>
#include <string_view>

namespace kiln::attention {

class Name {
public:
  Name() = default;
  consteval Name(const char *text) : Name(of(text)) {}

  static constexpr Name of(std::string_view text) {
    if (const size_t dot = text.find('.'); dot != std::string_view::npos)
      return of(text.substr(0, dot)) / of(text.substr(dot + 1));
    Name name{};
    for (const char letter : text)
      name.hash = (name.hash ^ static_cast<uint8_t>(letter)) * kPrime;
    return name;
  }

  /// A field of a hook's record is a parameter named after both: "score.cap" is "score" / "cap".
  constexpr Name operator/(Name field) const {
    field.hash ^= hash * kPrime;
    return field;
  }

  bool operator==(const Name &) const = default;

private:
  static constexpr uint64_t kPrime = 0x100000001B3; ///< FNV's.

  uint64_t hash;
};

} // namespace kiln::attention
