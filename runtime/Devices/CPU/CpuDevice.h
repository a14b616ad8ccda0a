#pragma once

#include "runtime/Devices/Device.h"

namespace kiln {

Device &cpuDevice();

} // namespace kiln
