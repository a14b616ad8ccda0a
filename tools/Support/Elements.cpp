#include "tools/Support/Elements.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>

namespace kiln::tool {
namespace {

template <typename T>
T read(const std::byte *from) {
  T value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

template <typename T>
void write(T value, std::byte *to) {
  std::memcpy(to, &value, sizeof value);
}

template <typename Bits>
int64_t countWithAll(Bits bits, std::span<const std::byte> elements) {
  const auto hasAll = [&](size_t at) { return (read<Bits>(&elements[at]) & bits) == bits; };

  // There is nearly always none, and finding that out vectorises far better than counting.
  Bits any = 0;
  for (size_t at = 0; at < elements.size(); at += sizeof(Bits))
    any |= hasAll(at);
  int64_t count = 0;
  for (size_t at = 0; any && at < elements.size(); at += sizeof(Bits))
    count += hasAll(at);
  return count;
}

// An e4m3 is a sign, four bits of exponent from -6 on, and three of fraction.

uint8_t encodeE4m3(double value) {
  const double size = std::min(std::abs(value), 448.0);
  const int exponent = std::max(std::ilogb(size), -6);
  const auto steps = static_cast<int>(std::nearbyint(std::ldexp(size, 3 - exponent)));
  return (std::signbit(value) ? 0x80 : 0) | ((exponent + 6) * 8 + steps);
}

double decodeE4m3(uint8_t bits) {
  const int exponent = std::max((bits & 0x7F) / 8, 1) - 7,
            steps = (bits & 0x7F) - (exponent + 6) * 8;
  return (bits & 0x7F) == 0x7F ? NAN : std::ldexp(bits & 0x80 ? -steps : steps, exponent - 3);
}

} // namespace

kiln_dtype dtypeNamed(std::string_view name) {
  int code = KILN_DTYPE_F32;
  while (code < KILN_DTYPE_E5M2 && name != kiln_dtype_name(static_cast<kiln_dtype>(code)))
    ++code;
  return static_cast<kiln_dtype>(code);
}

int64_t bytesOf(kiln_dtype dtype) {
  switch (dtype) {
  case KILN_DTYPE_BOOL:
  case KILN_DTYPE_I8:
  case KILN_DTYPE_E4M3:
  case KILN_DTYPE_E5M2:
    return 1;
  case KILN_DTYPE_F16:
  case KILN_DTYPE_BF16:
  case KILN_DTYPE_I16:
    return 2;
  case KILN_DTYPE_F32:
  case KILN_DTYPE_I32:
    return 4;
  case KILN_DTYPE_I64:
    return 8;
  }
  return 0;
}

void encode(double value, kiln_dtype dtype, std::byte *to) {
  if (dtype == KILN_DTYPE_E4M3)
    return write(encodeE4m3(value), to);
  if (dtype == KILN_DTYPE_F16)
    return write(static_cast<_Float16>(value), to);
  const auto bits = std::bit_cast<uint32_t>(static_cast<float>(value));
  if (dtype == KILN_DTYPE_F32)
    return write(bits, to);
  write<uint16_t>((bits + 0x7FFF + (bits >> 16 & 1)) >> 16, to);
}

double decode(const std::byte *from, kiln_dtype dtype) {
  if (dtype == KILN_DTYPE_E4M3)
    return decodeE4m3(read<uint8_t>(from));
  if (dtype == KILN_DTYPE_F16)
    return read<_Float16>(from);
  if (dtype == KILN_DTYPE_F32)
    return read<float>(from);
  return std::bit_cast<float>(uint32_t{read<uint16_t>(from)} << 16);
}

double roundTo(kiln_dtype dtype, double value) {
  std::array<std::byte, sizeof(float)> bytes{};
  encode(value, dtype, bytes.data());
  return decode(bytes.data(), dtype);
}

int64_t countNonFinite(std::span<const std::byte> elements, kiln_dtype dtype) {
  if (dtype == KILN_DTYPE_E4M3)
    return countWithAll<uint8_t>(0x7F, elements);
  if (dtype == KILN_DTYPE_F32)
    return countWithAll<uint32_t>(0x7F800000, elements);
  return countWithAll<uint16_t>(dtype == KILN_DTYPE_F16 ? 0x7C00 : 0x7F80, elements);
}

} // namespace kiln::tool
