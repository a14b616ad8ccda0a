// Where images come from: memory, then disk, then the compiler; or memory, then a bundle.
#pragma once

#include <memory>

#include <kiln/kiln.h>

#include "cache/Store.h"

/// An image, and how one call came by it.
struct kiln_image {
  std::shared_ptr<const kiln::Entry> entry;
  std::string target;
  std::string path; ///< Empty if the cache cannot be written.
  kiln_origin origin = KILN_ORIGIN_MEMORY;
  double milliseconds = 0;
};

namespace kiln {

/// Threads that ask for the same image wait for one compile; different ones compile in parallel.
kiln_image obtainImage(const Request &request);

/// From the disk or the compiler. It is not kept in memory, and its warnings are not logged.
Image compileQuietly(const Request &request);

/// Goes by the cache and the compiler, whatever KILN_BUNDLE says, and copies the entry there, in
/// place of any other build's.
kiln_image addToBundle(const Request &request, const std::filesystem::path &bundle);

/// A frozen thread obtains only what is in memory. `freeze` returns the previous state.
bool freeze(bool frozen);
bool isFrozen();

} // namespace kiln
