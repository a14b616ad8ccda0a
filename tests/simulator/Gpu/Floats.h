// The narrow floats, from their definitions.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

namespace kiln::simulator {

struct Format {
  /// As PTX writes it: "f16", "bf16", "e4m3" or "e5m2".
  static Format named(std::string_view name, bool isFnuz = false);

  int bytes() const { return (1 + exponentBits + fractionBits) / 8; }
  float decode(uint32_t bits) const;
  /// One of the numbers that are packed at `items`.
  float itemOf(const void *items, int index) const;
  /// For 8 bits: the nearest finite number, with ties to even.
  uint8_t encodeSaturating(float value) const;

  int exponentBits, fractionBits;
  bool hasInfinity;    ///< If not, only all ones is NaN.
  bool isFnuz = false; ///< If so, numbers are half as large, and only minus zero is NaN.
};

/// `start` plus the products, rounded once.
float dot(std::span<const float> a, std::span<const float> b, float start);

} // namespace kiln::simulator
