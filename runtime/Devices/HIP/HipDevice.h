#pragma once

#include "runtime/Devices/Device.h"

namespace kiln {

/// Both fail if there is no HIP runtime.
int hipDeviceCount();
Device &hipDevice(int ordinal);

} // namespace kiln
