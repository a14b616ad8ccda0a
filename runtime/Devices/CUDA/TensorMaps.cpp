#include "runtime/Devices/CUDA/TensorMaps.h"

#include <bit>
#include <utility>

namespace kiln::cuda {
namespace {

/// As CUDA 13 declares it.
struct alignas(128) Descriptor {
  std::array<std::byte, 128> bytes;
};

constexpr std::array<uint32_t, 5> kSteps{1, 1, 1, 1, 1};

/// Loads and stores need only the width, but a reduction computes in this type.
Enum elementType(kiln_dtype dtype) {
  switch (dtype) {
  case KILN_DTYPE_F32:
    return kMapF32;
  case KILN_DTYPE_F16:
    return kMapF16;
  case KILN_DTYPE_BF16:
    return kMapBF16;
  case KILN_DTYPE_I64:
    return kMapU64;
  case KILN_DTYPE_I32:
    return kMapI32;
  case KILN_DTYPE_I16:
    return kMapU16;
  case KILN_DTYPE_I8:
  case KILN_DTYPE_BOOL:
  case KILN_DTYPE_E4M3:
  case KILN_DTYPE_E5M2:
    break;
  }
  return kMapU8;
}

Enum swizzleOf(int bytes) {
  switch (bytes) {
  case 128:
    return kSwizzle128;
  case 64:
    return kSwizzle64;
  case 32:
    return kSwizzle32;
  default:
    return kSwizzleNone;
  }
}

} // namespace

TensorMapEncoder::TensorMapEncoder(const Kernel &kernel, const TensorMap &map, Contexts &contexts)
    : parameter(kernel.parameters.at(map.parameter)), map(map), dtype(dtypeNamed(parameter.dtype)),
      rank(parameter.rank + (map.slidingAxis >= 0)), contexts(contexts) {
  if (rank > kMaxRank || std::cmp_not_equal(parameter.rank, map.box.size()) ||
      map.slidingAxis >= parameter.rank - 1)
    fail(KILN_ERROR_COMPILER, "{}: TMA cannot move boxes of rank {} in a view of rank {}",
         parameter.name, map.box.size(), parameter.rank);
}

void TensorMapEncoder::encode(ArgumentBlock &block) const {
  const View view = block.view(parameter);
  const bool empty = view.empty();

  // CUDA counts axes from the innermost, and takes strides in bytes for all but that one.
  std::array<uint64_t, kMaxRank> extents{};
  std::array<uint64_t, kMaxRank> strides{};
  std::array<uint32_t, kMaxRank> box{};
  for (int inner = 0; inner < parameter.rank; ++inner) {
    const int axis = parameter.rank - 1 - inner;
    extents[inner] = empty ? 1 : view.extents[axis];
    strides[inner] = empty ? kTmaGrain : view.strides[axis] * dtype.bytes;
    box[inner] = map.box[axis];
  }
  void *data = view.data;
  if (empty) {
    extents[0] = kTmaGrain / dtype.bytes;
    data = std::bit_cast<void *>(contexts.blanks() + (parameter.written ? kTmaGrain : 0));
  }
  if (map.slidingAxis >= 0) {
    const int inner = parameter.rank - 1 - map.slidingAxis;
    extents[parameter.rank] = std::exchange(extents[inner], empty ? 1 : box[inner]);
    strides[parameter.rank] = strides[inner];
    box[parameter.rank] = 1;
  }

  Descriptor descriptor;
  driver().encodeTensorMap(&descriptor, elementType(dtype.code), rank, data, extents.data(),
                           &strides[1], box.data(), kSteps.data(), kInterleaveNone,
                           swizzleOf(map.swizzleBytes), kPromote128, kFillZeros);
  block.put(map.offset, descriptor);
}

bool encodesAnyStrides(Address data) {
  // 64 columns, 128 rows, 4 heads within each row, 2 equal sequences, and a start among the rows.
  constexpr std::array<uint64_t, 5> kExtents{64, 128, 4, 2, 1000};
  constexpr std::array<uint64_t, 4> kStrides{512, 128, 0, 512};
  constexpr std::array<uint32_t, 5> kBox{64, 128, 1, 1, 1};
  Descriptor descriptor;
  const auto &encode = driver().encodeTensorMap;
  const Result result =
      encode.unchecked(&descriptor, kMapF16, kExtents.size(), std::bit_cast<void *>(data),
                       kExtents.data(), kStrides.data(), kBox.data(), kSteps.data(),
                       kInterleaveNone, kSwizzle128, kPromote128, kFillZeros);
  if (result != kInvalidValue)
    check(result, encode.symbol);
  return result != kInvalidValue;
}

} // namespace kiln::cuda
