#pragma once

#include "runtime/Device.h"

namespace kiln {

Device &cpuDevice();

} // namespace kiln
