#include "runtime/CUDA/TensorMaps.h"

#include <bit>
#include <utility>

namespace kiln::cuda {
namespace {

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

TensorMapEncoder::TensorMapEncoder(const Kernel &kernel, const TensorMap &map, Address blanks)
    : parameter(kernel.parameters.at(map.parameter)), map(map), dtype(dtypeNamed(parameter.dtype)),
      rank(parameter.rank + (map.slidingAxis >= 0)),
      blank(blanks + (parameter.written ? kTmaGrain : 0)) {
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
  if (empty)
    extents[0] = kTmaGrain / dtype.bytes;
  if (map.slidingAxis >= 0) {
    const int inner = parameter.rank - 1 - map.slidingAxis;
    extents[parameter.rank] = std::exchange(extents[inner], empty ? 1 : box[inner]);
    strides[parameter.rank] = strides[inner];
    box[parameter.rank] = 1;
  }

  constexpr std::array<uint32_t, kMaxRank> kSteps{1, 1, 1, 1, 1};
  alignas(128) std::array<std::byte, 128> descriptor; // As CUDA 13 declares it.
  driver().encodeTensorMap(descriptor.data(), elementType(dtype.code), rank,
                           empty ? std::bit_cast<void *>(blank) : view.data, extents.data(),
                           &strides[1], box.data(), kSteps.data(), kInterleaveNone,
                           swizzleOf(map.swizzleBytes), kPromote128, kFillZeros);
  block.put(map.offset, descriptor);
}

} // namespace kiln::cuda
