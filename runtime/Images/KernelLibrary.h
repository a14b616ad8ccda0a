#pragma once

#include "cache/Sources.h"

namespace kiln {

/// KILN_KERNEL_DIR, and behind it the copy of kernels_src/ that is built in.
SourceLibrary kernelLibrary();

} // namespace kiln
