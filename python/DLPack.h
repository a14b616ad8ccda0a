// The parts of DLPack 1.3 that Kiln uses, as its specification lays them out.
#pragma once

#include <cstdint>

namespace kiln::dlpack {

enum DeviceType : int32_t { kCpu = 1, kCuda = 2, kRocm = 10 }; // NOLINT(performance-enum-size)

enum TypeCode : uint8_t {
  kInt = 0,
  kUInt = 1,
  kFloat = 2,
  kBfloat = 4,
  kBool = 6,
  kE4M3 = 10,
  kE4M3Fnuz = 11,
  kE5M2 = 12,
  kE5M2Fnuz = 13,
};

struct Tensor {
  void *data;
  DeviceType deviceType;
  int32_t deviceIndex;
  int32_t rank;
  TypeCode code;
  uint8_t bits;
  uint16_t lanes;
  int64_t *shape, *strides;
  uint64_t byteOffset;
};

/// Owns its tensor's memory, until `release` is called.
struct Managed {
  uint32_t major, minor;
  void *manager;
  void (*release)(Managed *);
  uint64_t flags;
  Tensor tensor;
};

/// What a tensor class's `__dlpack_c_exchange_api__` holds. On failure a function sets Python's
/// error, and returns other than zero.
struct Exchange {
  uint32_t major, minor;
  const Exchange *previous;
  /// This one calls `report` in place of setting an error.
  int (*allocate)(Tensor *like, Managed **, void *context,
                  void (*report)(void *context, const char *kind, const char *message));
  void *share, *adopt;
  int (*borrow)(void *object, Tensor *);
  int (*currentStream)(DeviceType, int32_t index, void **stream);
};

} // namespace kiln::dlpack
