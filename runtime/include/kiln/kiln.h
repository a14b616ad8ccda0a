// Kiln's C API: attention, and kernels of your own in the tile language.
//
// Work comes in two steps. Planning (kiln_*_for, kiln_*_create, kiln_kernel_load) may read files,
// compile and load. Running (kiln_*_run, kiln_kernel_launch) never compiles, allocates or waits: on
// a GPU it only enqueues on the caller's stream, so a CUDA graph can capture it; on the CPU it
// returns when the work is done.
//
// Any thread may call any function, and threads may share plans and kernels. Nothing that is passed
// to a function is kept after it returns, but device memory must outlive the work enqueued on it.
//
// A struct that begins with `struct_size` may gain fields in later releases. Set that field to the
// struct's sizeof, and zero the fields that you do not set: zero always means the default.
#pragma once

// NOLINTBEGIN: this header is C, and follows C's conventions.

#include <kiln/attention.h>
#include <kiln/base.h>
#include <kiln/fp8.h>
#include <kiln/serving.h>
#include <kiln/tuning.h>

#ifdef __cplusplus
extern "C" {
#endif

// ---- Your own kernels ---------------------------------------------------------------------------

/// One kernel of a .tile file, loaded on one device.
typedef struct kiln_kernel kiln_kernel;

/// A run-time parameter. The kernel owns it, and later releases may add fields.
typedef struct kiln_parameter {
  const char *name;
  kiln_dtype dtype;
  int32_t rank; ///< 0 for a scalar.
  bool written;
} kiln_parameter;

/// `name` may be NULL if the file has just one kernel.
KILN_API kiln_status kiln_kernel_load(const kiln_source *source, const char *name,
                                      kiln_device device, kiln_kernel **kernel);
/// Enqueued launches and captured graphs stay valid.
KILN_API void kiln_kernel_destroy(kiln_kernel *kernel);
KILN_API const char *kiln_kernel_name(const kiln_kernel *kernel);
/// Owned by the kernel.
KILN_API const kiln_image *kiln_kernel_image(const kiln_kernel *kernel);
KILN_API size_t kiln_kernel_parameter_count(const kiln_kernel *kernel);
/// NULL if `index` is past the last one.
KILN_API const kiln_parameter *kiln_kernel_parameter(const kiln_kernel *kernel, size_t index);
KILN_API size_t kiln_kernel_workspace_bytes(const kiln_kernel *kernel);
/// Takes one argument for each parameter, in order. Refuses a tensor that the kernel writes if it
/// overlaps one that the kernel reads.
KILN_API kiln_status kiln_kernel_launch(const kiln_kernel *kernel, const kiln_argument *arguments,
                                        size_t count, const kiln_launch_options *options);

// ---- The process --------------------------------------------------------------------------------

/// Such as "0.1.0".
KILN_API const char *kiln_version(void);

/// Gives a setting, such as "KILN_NVRTC", a value that later planning takes in place of the
/// environment's. A NULL `value` goes back to the environment.
KILN_API kiln_status kiln_configure(const char *setting, const char *value);

/// Makes kiln_plan_for and kiln_backward_plan_for look for their kernels anew, as they do after
/// kiln_configure has changed a setting and after kiln_tune. Call it if the environment or a tuning
/// file has changed.
KILN_API void kiln_forget_kernels(void);

/// How many times this process has run the compiler, and how long those runs took in all.
KILN_API uint64_t kiln_compile_count(void);
KILN_API double kiln_compile_milliseconds(void);

/// While `frozen`, this thread's planning takes only kernels that are in memory: those of live
/// plans, and the latest others, up to 1,024 in all. It fails with KILN_ERROR_COLD for any other.
/// Returns the previous state.
KILN_API bool kiln_freeze_planning(bool frozen);

typedef enum kiln_log_level {
  KILN_LOG_WARNING = 1,
  KILN_LOG_INFO = 2,
} kiln_log_level;

/// Called for one message at a time, on a thread that plans. It must not call into Kiln.
typedef void kiln_logger(kiln_log_level level, const char *message, void *user);

/// Sends what KILN_LOG lets through to `logger`, or with NULL to stderr. Once this returns, the
/// previous logger is no longer called.
KILN_API void kiln_set_logger(kiln_logger *logger, void *user);

/// Calls `job(argument)` on one or more threads at once, and returns when all those calls have.
typedef void kiln_cpu_team(void (*job)(void *), void *argument, void *user);

/// Has runs on the CPU take the threads of `team`, or with NULL Kiln's own. A program that has a
/// pool should lend it, since threads that spin in one pool delay those of another. The child of a
/// fork has Kiln's own again.
KILN_API void kiln_set_cpu_team(kiln_cpu_team *team, void *user);

/// A JSON object: version, compiler, NVRTC, cache folder, settings and devices. Loads the CUDA
/// driver, if there is one.
KILN_API kiln_status kiln_info(char **json);

/// A JSON list of the cache's entries, each with "name", "path", "bytes" and "manifest", which is
/// null if the entry is damaged.
KILN_API kiln_status kiln_cache_list(char **json);

/// Removes damaged entries, and then the least recently used until the rest fit in `max_size`, such
/// as "500M", or if that is NULL in KILN_CACHE_MAX_SIZE. Gives a JSON object: the names of those
/// "removed", and the "bytes" that are left.
KILN_API kiln_status kiln_cache_prune(const char *max_size, char **json);

/// Frees a string that any call gave through a `char **`.
KILN_API void kiln_string_destroy(char *string);

#ifdef __cplusplus
}
#endif

// NOLINTEND
