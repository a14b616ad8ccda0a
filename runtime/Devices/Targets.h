#pragma once

#include <array>
#include <optional>
#include <string_view>

#include <kiln/kiln.h>

namespace kiln {

enum class Fp8Format : uint8_t { None, Ocp, Fnuz };

struct Target {
  std::string_view name;
  kiln_device_type deviceType;
  Fp8Format fp8 = Fp8Format::Ocp;
  // These are for CUDA.
  int capability = 0; ///< Such as 89. Later GPUs run its PTX too, unless its name ends in "a".
  int oldestDriver = 0;
};

constexpr Target kCpuTarget{"cpu", KILN_DEVICE_CPU};
constexpr Target kHopperTarget{"sm_90a", KILN_DEVICE_CUDA, Fp8Format::Ocp, 90, 12000};
/// Each maker's, from the oldest on.
constexpr auto kTargets = std::to_array<Target>({
    kCpuTarget,
    {"sm_80", KILN_DEVICE_CUDA, Fp8Format::None, 80, 12000},
    {"sm_89", KILN_DEVICE_CUDA, Fp8Format::Ocp, 89, 12040},
    kHopperTarget,
    {"sm_100a", KILN_DEVICE_CUDA, Fp8Format::Ocp, 100, 12080},
    {"sm_120a", KILN_DEVICE_CUDA, Fp8Format::Ocp, 120, 12080},
    {"gfx90a", KILN_DEVICE_HIP, Fp8Format::None},
    {"gfx942", KILN_DEVICE_HIP, Fp8Format::Fnuz},
    {"gfx950", KILN_DEVICE_HIP},
});

/// `argument` says where the name came from, for the error if it is unknown.
Target targetNamed(std::string_view name, std::string_view argument);

/// The one that KILN_TARGET names.
std::optional<Target> forcedTarget();

} // namespace kiln
