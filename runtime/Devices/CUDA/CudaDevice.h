#pragma once

#include "runtime/Devices/Device.h"

namespace kiln {

/// Both load the driver, and fail if there is none. Neither makes a context.
int cudaDeviceCount();
Device &cudaDevice(int ordinal);

} // namespace kiln
