// Compares Kiln's own declaration of a driver's function with its maker's.
#pragma once

#include <type_traits>

namespace kiln {

/// Whether our type can stand for theirs: an int for an enum, and void for what is opaque.
template <typename Ours, typename Theirs>
constexpr bool standsFor() {
  using Opaque = std::conditional_t<std::is_const_v<Theirs>, const void, void>;
  if constexpr (std::is_pointer_v<Ours> && std::is_pointer_v<Theirs>)
    return standsFor<std::remove_pointer_t<Ours>, std::remove_pointer_t<Theirs>>();
  else if constexpr (std::is_enum_v<Theirs>)
    return std::is_same_v<Ours, int> && sizeof(Theirs) == sizeof(int);
  else
    return std::is_same_v<Ours, std::conditional_t<std::is_class_v<Theirs>, Opaque, Theirs>>;
}

template <typename... Ours, typename Status, typename... Theirs>
constexpr bool agree(int (*)(Ours...), std::type_identity<Status(Theirs...)>) {
  return standsFor<int, Status>() && (standsFor<Ours, Theirs>() && ...);
}

} // namespace kiln

// A header renames a function, by a macro, once a later version replaces it.
#define KILN_QUOTE(symbol) #symbol
#define KILN_CHECK_CONSTANT(name, original, value) EXPECT_EQ(name, static_cast<int>(original));
#define KILN_CHECK_FUNCTION(name, symbol, ...)                                                     \
  EXPECT_TRUE(agree(Driver().name.unchecked, std::type_identity<decltype(symbol)>())) << #symbol;  \
  EXPECT_STREQ(#symbol, KILN_QUOTE(symbol));
