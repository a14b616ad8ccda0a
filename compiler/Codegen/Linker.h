#pragma once

#include <string>

#include "llvm/ADT/StringRef.h"

namespace kiln {

/// The bytes of a shared object that needs no other. Throws if `object` calls anything outside.
std::string linkSharedObject(llvm::StringRef object);

} // namespace kiln
