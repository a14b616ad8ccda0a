#include "tests/simulator/Gpu/Floats.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace kiln::simulator {

Format Format::named(std::string_view name, bool isFnuz) {
  if (name.ends_with("f16"))
    return name == "f16" ? Format{5, 10, true} : Format{8, 7, true};
  return name == "e5m2" ? Format{5, 2, true, isFnuz} : Format{4, 3, false, isFnuz};
}

float Format::decode(uint32_t bits) const {
  const int one = 1 << fractionBits, highest = (1 << exponentBits) - 1;
  const int fraction = static_cast<int>(bits) % one,
            exponent = static_cast<int>(bits) / one & highest;
  float size = std::ldexp(static_cast<float>(exponent == 0 ? fraction : one + fraction),
                          std::max(exponent, 1) - highest / 2 - fractionBits);
  if (isFnuz)
    size = bits == 0x80 ? NAN : size / 2;
  else if (exponent == highest && (hasInfinity || fraction == one - 1))
    size = fraction == 0 ? INFINITY : NAN;
  return (bits >> (exponentBits + fractionBits) & 1) != 0 ? -size : size;
}

float Format::itemOf(const void *items, int index) const {
  return decode(bytes() == 1 ? static_cast<const uint8_t *>(items)[index]
                             : static_cast<const uint16_t *>(items)[index]);
}

float dot(std::span<const float> a, std::span<const float> b, float start) {
  return static_cast<float>(std::inner_product(a.begin(), a.end(), b.begin(), double{start},
                                               std::plus(), std::multiplies<double>()));
}

uint8_t Format::encodeSaturating(float value) const {
  if (std::isnan(value))
    return isFnuz ? 0x80 : 0x7F;
  // Positive numbers rise with their bits, so this searches for the first that need not be passed.
  const auto passes = [&](uint32_t bits) {
    const float middle = (decode(bits) + decode(bits + 1)) / 2;
    return std::isfinite(middle) &&
           (std::abs(value) > middle || (std::abs(value) == middle && bits % 2 == 1));
  };
  uint32_t low = 0, high = isFnuz ? 0x7F : 0x7E;
  while (low < high) {
    const uint32_t bits = (low + high) / 2;
    passes(bits) ? low = bits + 1 : high = bits;
  }
  return low | (std::signbit(value) && !(isFnuz && low == 0) ? 0x80 : 0);
}

} // namespace kiln::simulator
