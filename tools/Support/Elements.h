// The numbers in a tensor, as the host reads and writes them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

#include <kiln/kiln.h>

namespace kiln::tool {

/// Of a name that `kiln_dtype_name` gives.
kiln_dtype dtypeNamed(std::string_view name);
int64_t bytesOf(kiln_dtype dtype);

// The rest take e4m3, which saturates, f16, bf16 or f32.

void encode(double value, kiln_dtype dtype, std::byte *to);
double decode(const std::byte *from, kiln_dtype dtype);
double roundTo(kiln_dtype dtype, double value);

/// How many of the elements are infinite or not a number.
int64_t countNonFinite(std::span<const std::byte> elements, kiln_dtype dtype);

} // namespace kiln::tool
