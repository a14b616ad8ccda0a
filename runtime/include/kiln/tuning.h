// Finding faster schedules for the kernels of your own calls. Include <kiln/kiln.h>.
#pragma once

// NOLINTBEGIN: this header is C, and follows C's conventions.

#include <kiln/base.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum kiln_verdict {
  KILN_VERDICT_RIGHT = 0,
  KILN_VERDICT_WRONG = 1, ///< This candidate is passed over.
  KILN_VERDICT_STOP = 2,  ///< kiln_tune fails, and saves no more.
} kiln_verdict;

/// Makes its plans or loads its kernels anew, runs them, and checks the results against a
/// reference. If they are right, it then times the runs and sets `*seconds`.
typedef kiln_verdict kiln_trial(void *user, double *seconds);

typedef struct kiln_tune_options {
  size_t struct_size;
  kiln_trial *trial;
  void *user;
  int32_t rounds; ///< The most changes to make to each kernel's schedule. Zero means 4.
  int32_t jobs;   ///< Compiles at a time. Zero means one for each core.
} kiln_tune_options;

/// Tunes the kernels that the trial plans or loads, calling it once for each candidate, on this
/// thread. What wins is saved in KILN_TUNING_DIR, and later plans take it. Gives a JSON report.
///
/// Meanwhile any thread's planning counts as the trial's, and may get a candidate that is not yet
/// checked. So tune in a process that does nothing else.
KILN_API kiln_status kiln_tune(const kiln_tune_options *options, char **json);

#ifdef __cplusplus
}
#endif

// NOLINTEND
