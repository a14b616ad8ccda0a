#pragma once

#include <algorithm>
#include <array>
#include <string_view>

#include <kiln/kiln.h>

#include "runtime/Support/Error.h"

namespace kiln {

struct Dtype {
  kiln_dtype code;
  const char *name;
  int bytes;
};

constexpr std::array kDtypes{
    Dtype{KILN_DTYPE_F32, "f32", 4},   Dtype{KILN_DTYPE_F16, "f16", 2},
    Dtype{KILN_DTYPE_BF16, "bf16", 2}, Dtype{KILN_DTYPE_I64, "i64", 8},
    Dtype{KILN_DTYPE_I32, "i32", 4},   Dtype{KILN_DTYPE_I16, "i16", 2},
    Dtype{KILN_DTYPE_I8, "i8", 1},     Dtype{KILN_DTYPE_BOOL, "bool", 1},
    Dtype{KILN_DTYPE_E4M3, "e4m3", 1}, Dtype{KILN_DTYPE_E5M2, "e5m2", 1},
};

constexpr bool isFp8(kiln_dtype dtype) {
  return dtype == KILN_DTYPE_E4M3 || dtype == KILN_DTYPE_E5M2;
}

constexpr bool isWideFloat(kiln_dtype dtype) {
  return dtype == KILN_DTYPE_F16 || dtype == KILN_DTYPE_BF16 || dtype == KILN_DTYPE_F32;
}

inline Dtype dtypeNamed(std::string_view name) {
  const auto *dtype = std::ranges::find(kDtypes, name, &Dtype::name);
  if (dtype == kDtypes.end())
    fail(KILN_ERROR_COMPILER, "the kernel takes the dtype '{}', which this runtime lacks", name);
  return *dtype;
}

/// For messages, so it takes any number.
inline std::string spell(kiln_dtype code) {
  const char *name = kiln_dtype_name(code);
  return name ? name : fmt::format("the unknown dtype {}", static_cast<int>(code));
}

} // namespace kiln
