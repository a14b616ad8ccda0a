// Which choice planning takes: a saved one, or during a search the one on trial.
#pragma once

#include "runtime/Images/Images.h"
#include "runtime/Tuning/Choice.h"

namespace kiln::tuning {

/// `request` is the table's.
kiln_image obtainTuned(const Request &request, kiln_device device);

/// While one lives, planning on every thread ignores the saved choices and takes those set here.
/// Threads count because plans compile on several, and PyTorch runs backward on its own.
class Override {
public:
  Override();
  Override(const Override &) = delete;
  Override &operator=(const Override &) = delete;
  ~Override();

  /// Each that planning has asked for so far, in order of name.
  std::vector<Request> requests() const;
  kiln_device deviceOf(const Request &request) const;
  /// No choice stands for the table's.
  void set(const Request &request, const std::optional<Choice> &choice);
  /// Whether planning has asked for it since it was last set.
  bool wasTaken(const Request &request) const;
};

} // namespace kiln::tuning
