// fmha.exe's command line. A mistake in it is a UsageError.
#pragma once

#include "tools/Fmha/Case.h"

namespace kiln::tool::fmha {

/// A case, and the flags that are Kiln's own.
struct Invocation {
  Case single;
  std::string batchFile; ///< If given, its lines are run in place of `single`.
  int jobs = 0;          ///< Zero for one on each processor.
  std::string device;
  bool json = false;
  std::string help; ///< If asked for.
};

Invocation parseInvocation(std::vector<std::string> words);

/// A line of a batch file.
Case parseCase(const std::string &line);

} // namespace kiln::tool::fmha
