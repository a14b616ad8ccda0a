// What all of Kiln's C API rests on: errors, devices, tensors and images. <kiln/kiln.h> gives the
// rules that hold throughout.
#pragma once

// NOLINTBEGIN: this header is C, and follows C's conventions.

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define KILN_API __attribute__((visibility("default")))

#ifdef __cplusplus
extern "C" {
#endif

// ---- Errors -------------------------------------------------------------------------------------

typedef enum kiln_status {
  KILN_OK = 0,
  KILN_ERROR_ARGUMENT = 1, ///< A bad option, setting, shape, dtype, stride or device.
  KILN_ERROR_FILE = 2,     ///< A file could not be read or written.
  KILN_ERROR_SOURCE = 3,   ///< A mistake in a .tile file, its constants or its schedule.
  KILN_ERROR_COMPILER = 4, ///< kilnc is missing, crashed or ran out of time.
  KILN_ERROR_DEVICE = 5,   ///< The device is absent or unsupported, or its driver failed.
  KILN_ERROR_SYSTEM = 6,   ///< Anything else, such as running out of memory.
  KILN_ERROR_COLD = 7,     ///< A kernel is not in KILN_BUNDLE, or planning is frozen.
} kiln_status;

/// Why this thread's latest failed call failed. Valid until another of its calls fails.
KILN_API const char *kiln_last_error(void);

// ---- Devices and tensors ------------------------------------------------------------------------

typedef enum kiln_device_type {
  KILN_DEVICE_CPU = 0,
  KILN_DEVICE_CUDA = 1,
  KILN_DEVICE_HIP = 2,
} kiln_device_type;

/// A call that names a GPU uses this thread's CUDA context if that is on it, and otherwise its
/// primary one. A plan serves every context of its device.
typedef struct kiln_device {
  kiln_device_type type;
  int32_t index; ///< CUDA's or HIP's ordinal; 0 for the CPU.
} kiln_device;

typedef enum kiln_dtype {
  KILN_DTYPE_F32 = 1,
  KILN_DTYPE_F16 = 2,
  KILN_DTYPE_BF16 = 3,
  KILN_DTYPE_I32 = 4,
  KILN_DTYPE_I64 = 5,
  KILN_DTYPE_BOOL = 6,
  KILN_DTYPE_I8 = 7,
  KILN_DTYPE_I16 = 8,
  KILN_DTYPE_E4M3 = 9, ///< In the device's own format: see kiln_device_has_fnuz.
  KILN_DTYPE_E5M2 = 10,
} kiln_dtype;

/// As the tile language spells it, such as "bf16". NULL if `dtype` is none of the above.
KILN_API const char *kiln_dtype_name(kiln_dtype dtype);

#define KILN_MAX_RANK 8

/// Describes memory that the caller owns. Extents are below 2^31. Unless the kernel takes it as
/// strided, its last stride is 1, and on a GPU that copies it in bulk, `data` and the other strides
/// are multiples of 16 bytes.
typedef struct kiln_tensor {
  void *data;
  kiln_dtype dtype;
  kiln_device device;
  int32_t rank;
  int64_t shape[KILN_MAX_RANK];
  int64_t strides[KILN_MAX_RANK]; ///< In elements. That of an axis of size 1 is ignored.
} kiln_tensor;

typedef enum kiln_argument_kind {
  KILN_ARGUMENT_TENSOR = 0,
  KILN_ARGUMENT_INTEGER = 1, ///< For any scalar parameter that can hold its value.
  KILN_ARGUMENT_REAL = 2,    ///< For a floating-point parameter.
} kiln_argument_kind;

typedef struct kiln_argument {
  kiln_argument_kind kind;
  union {
    const kiln_tensor *tensor;
    int64_t integer;
    double real;
  };
} kiln_argument;

/// The device for a program that has no preference: the first GPU if Kiln supports it, or else the
/// CPU. The setting KILN_TARGET overrules that.
KILN_API kiln_status kiln_default_device(kiln_device *device);

/// For programs with no GPU runtime of their own. The memory is aligned to 256 bytes.
KILN_API kiln_status kiln_device_allocate(kiln_device device, size_t bytes, void **memory);
KILN_API kiln_status kiln_device_free(kiln_device device, void *memory);
/// Copies are ordered with the work on the default stream. The host's side is done on return.
KILN_API kiln_status kiln_copy_to_device(kiln_device device, void *to, const void *from,
                                         size_t bytes);
KILN_API kiln_status kiln_copy_from_device(kiln_device device, void *to, const void *from,
                                           size_t bytes);
/// Waits for all of the device's work.
KILN_API kiln_status kiln_device_synchronize(kiln_device device);
/// Fails, once, if attention that has run on this GPU found a bad offset, length or page id in
/// device memory. It waits for nothing, so it knows only of work that is done. On the CPU, the run
/// itself fails.
KILN_API kiln_status kiln_device_check(kiln_device device);

/// Whether e4m3 and e5m2 are the FNUZ formats on this device, as on gfx942, where e4m3 ends at 240.
/// Elsewhere they are OCP's, and it ends at 448.
KILN_API kiln_status kiln_device_has_fnuz(kiln_device device, bool *answer);

/// Where a run takes place. The CPU needs none of it, and NULL stands for all zeros.
typedef struct kiln_launch_options {
  size_t struct_size;
  /// A hipStream_t or a CUstream of the plan's device, in any context. NULL is the default stream
  /// of this thread's context, or, if it has none on the device, of the one that the plan was made
  /// in.
  void *stream;
  /// Device memory of at least the size that the plan or kernel asks for, aligned to 16 bytes. It
  /// may hold anything, but runs that can overlap in time must not share it.
  void *workspace;
  size_t workspace_bytes;
} kiln_launch_options;

// ---- Images -------------------------------------------------------------------------------------

/// The kernels of one source file, compiled for one target. Its strings live as long as it does.
typedef struct kiln_image kiln_image;

typedef enum kiln_origin {
  KILN_ORIGIN_COMPILED = 0,
  KILN_ORIGIN_DISK = 1,
  KILN_ORIGIN_MEMORY = 2,
  KILN_ORIGIN_BUNDLE = 3,
} kiln_origin;

/// "compiled", "disk", "memory" or "bundle".
KILN_API const char *kiln_origin_name(kiln_origin origin);

/// A .tile file and the variant of it to compile.
typedef struct kiln_source {
  size_t struct_size;
  const char *path;
  const char *constants; ///< A JSON object, such as {"T": "f16", "BLOCK_M": 64}, or NULL.
  const char *schedule;  ///< A JSON object that replaces the schedule table's choice, or NULL.
  /// NULL, or the source itself. The file then need not exist: `path` names it in errors, and says
  /// where imports and the table are looked for.
  const char *text;
} kiln_source;

/// Compiles into the cache for a target such as "cpu", "sm_90a" or "gfx942". Needs no GPU.
KILN_API kiln_status kiln_compile(const kiln_source *source, const char *target,
                                  kiln_image **image);
/// Not for an image that a kernel or a plan owns. Like every destroy function, it accepts NULL.
KILN_API void kiln_image_destroy(kiln_image *image);

KILN_API const char *kiln_image_target(const kiln_image *image);
/// The folder of its cache entry, or NULL if the cache could not be written.
KILN_API const char *kiln_image_path(const kiln_image *image);
/// Its manifest.json: constants, kernels, registers, compile times, warnings. See docs/cache.md.
KILN_API const char *kiln_image_manifest(const kiln_image *image);
/// Where the call that gave this image found it, and how long finding or compiling it took.
KILN_API kiln_origin kiln_image_origin(const kiln_image *image);
KILN_API double kiln_image_milliseconds(const kiln_image *image);

#ifdef __cplusplus
}
#endif

// NOLINTEND
