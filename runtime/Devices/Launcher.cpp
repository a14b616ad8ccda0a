#include "runtime/Devices/Launcher.h"

#include <bit>
#include <limits>

#include "runtime/Devices/Overlap.h"

namespace kiln {
namespace {

template <typename Named>
std::string namesOf(const std::vector<Named> &items) {
  std::string names;
  for (const Named &item : items)
    names += (names.empty() ? "" : ", ") + item.name;
  return names;
}

const Kernel &chooseKernel(const Image &image, std::optional<std::string_view> name) {
  if (!name && image.kernels.size() == 1)
    return image.kernels.front();
  for (const Kernel &kernel : image.kernels)
    if (kernel.name == name)
      return kernel;
  refuse("name: expected one of the file's kernels ({}), got {}", namesOf(image.kernels),
         name ? fmt::format("'{}'", *name) : "none");
}

/// For a tensor that has elements.
void checkMemory(const char *name, const Parameter &parameter, Dtype dtype,
                 const kiln_tensor &tensor) {
  if (!parameter.strided && !hasPlainRows(tensor))
    refuse("{}: the last stride must be 1, but is {}", name, tensor.strides[tensor.rank - 1]);
  if (!tensor.data)
    refuse("{}: its data is null", name);
  const int alignment = std::max(dtype.bytes, parameter.alignment);
  if (std::bit_cast<uintptr_t>(tensor.data) % alignment != 0)
    refuse("{}: its data must be aligned to {} bytes, but lies at {}", name, alignment,
           tensor.data);
  if (parameter.alignment == 1)
    return;
  if (const auto stride = misalignedStride(tensor, dtype, alignment))
    refuse("{}: each outer stride must be a multiple of {} bytes from 0 to 2^40, but one is {} "
           "elements of {}",
           name, alignment, *stride, dtype.name);
  if (const int64_t width = tensor.shape[tensor.rank - 1];
      parameter.wholeChunks && width * dtype.bytes % alignment != 0)
    refuse("{}: a row must be a multiple of {} bytes, but is {} elements of {}", name, alignment,
           width, dtype.name);
}

void bindView(ArgumentBlock &block, const char *name, const Parameter &parameter, Dtype dtype,
              kiln_device device, const kiln_argument &argument) {
  if (argument.kind != KILN_ARGUMENT_TENSOR)
    refuse("{}: expected a tensor, got a number", name);
  if (!argument.tensor)
    refuse("{}: expected a tensor, got null", name);
  const kiln_tensor &tensor = *argument.tensor;
  if (tensor.dtype != dtype.code)
    refuse("{}: expected dtype {}, got {}", name, dtype.name, spell(tensor.dtype));
  if (tensor.rank != parameter.rank)
    refuse("{}: expected rank {}, got {}", name, parameter.rank, tensor.rank);
  if (tensor.device.type != device.type || tensor.device.index != device.index)
    refuse("{}: expected device {}, got {}", name, spell(device), spell(tensor.device));

  block.put(parameter.offset, tensor.data);
  const View view = block.view(parameter);
  for (int axis = 0; axis < tensor.rank; ++axis) {
    const int64_t extent = tensor.shape[axis];
    if (extent < 0 || extent > std::numeric_limits<int32_t>::max())
      refuse("{}: each extent must be from 0 to 2^31 - 1, but that of axis {} is {}", name, axis,
             extent);
    view.extents[axis] = extent;
    view.strides[axis] = extent > 1 ? tensor.strides[axis] : 0;
  }
  if (!parameter.strided)
    view.strides.back() = 1;
  if (!view.empty())
    checkMemory(name, parameter, dtype, tensor);
}

void bindScalar(ArgumentBlock &block, const char *name, const Parameter &parameter, Dtype dtype,
                const kiln_argument &argument) {
  const bool isInteger = argument.kind == KILN_ARGUMENT_INTEGER;
  if (!isInteger && argument.kind != KILN_ARGUMENT_REAL)
    refuse("{}: expected a number of type {}, got a tensor", name, dtype.name);

  const double real = isInteger ? static_cast<double>(argument.integer) : argument.real;
  const auto putInteger = [&]<typename T>(T) {
    if (!isInteger)
      refuse("{}: expected an integer, got the real number {}", name, real);
    if (static_cast<T>(argument.integer) != argument.integer)
      refuse("{}: {} does not fit {}", name, argument.integer, dtype.name);
    block.put(parameter.offset, static_cast<T>(argument.integer));
  };
  switch (dtype.code) {
  case KILN_DTYPE_F32:
    return block.put(parameter.offset, static_cast<float>(real));
  case KILN_DTYPE_I64:
    return putInteger(int64_t{});
  case KILN_DTYPE_I32:
    return putInteger(int32_t{});
  case KILN_DTYPE_BOOL:
    return putInteger(bool{});
  default:
    fail(KILN_ERROR_COMPILER, "{}: this runtime cannot pass a scalar of type {}", name, dtype.name);
  }
}

/// Loads and stores pass one another, unless the compiler sees that they are of one view. So not
/// even an element-wise kernel is sure to read an element before it is overwritten.
void checkApart(std::span<const Parameter> parameters, std::span<const kiln_argument> arguments) {
  for (size_t to = 0; to < parameters.size(); ++to)
    for (size_t from = 0; parameters[to].written && from < parameters.size(); ++from)
      if (parameters[from].read) {
        const Footprint written(*arguments[to].tensor), read(*arguments[from].tensor);
        if (from == to && written.overlapsItself())
          refuse("{}: the kernel updates it, so its elements must not overlap",
                 parameters[to].name);
        if (from != to && written.overlaps(read))
          refuse("{}: the kernel writes it, so it must not overlap {}, which the kernel reads",
                 parameters[to].name, parameters[from].name);
      }
}

} // namespace

bool hasPlainRows(const kiln_tensor &tensor) {
  return tensor.shape[tensor.rank - 1] <= 1 || tensor.strides[tensor.rank - 1] == 1;
}

std::optional<int64_t> misalignedStride(const kiln_tensor &tensor, Dtype dtype, int alignment) {
  const int64_t limit = (int64_t{1} << 40) / dtype.bytes;
  for (int axis = 0; axis + 1 < tensor.rank; ++axis) {
    const int64_t stride = tensor.shape[axis] > 1 ? tensor.strides[axis] : 0;
    if (stride < 0 || stride >= limit || stride * dtype.bytes % alignment != 0)
      return stride;
  }
  return std::nullopt;
}

Launcher::Launcher(kiln_image image, std::optional<std::string_view> name, kiln_device device)
    : loadedImage(std::move(image)), kernel(chooseKernel(loadedImage.entry->image, name)),
      loadedOn(device) {
  if (kernel.argumentBytes > ArgumentBlock::kMaxBytes)
    fail(KILN_ERROR_SOURCE, "{}: its arguments take {} bytes, and the limit is {}", kernel.name,
         kernel.argumentBytes, ArgumentBlock::kMaxBytes);
  for (const Parameter &parameter : kernel.parameters) {
    if (parameter.rank > KILN_MAX_RANK)
      fail(KILN_ERROR_SOURCE, "{}: its rank is {}, and the limit is {}", parameter.name,
           parameter.rank, KILN_MAX_RANK);
    dtypes.push_back(dtypeNamed(parameter.dtype));
    publicParameters.push_back(
        {parameter.name.c_str(), dtypes.back().code, parameter.rank, parameter.written});
  }
  function = openDevice(device).load(*loadedImage.entry, kernel,
                                     targetNamed(loadedImage.target, "target"));
}

ArgumentBlock Launcher::bind(std::span<const kiln_argument> arguments) const {
  if (arguments.size() != kernel.parameters.size())
    refuse("{} takes {} arguments ({}), got {}", kernel.name, kernel.parameters.size(),
           namesOf(kernel.parameters), arguments.size());

  ArgumentBlock block;
  clear(block);
  for (size_t index = 0; index < arguments.size(); ++index)
    bind(block, index, arguments[index]);
  checkApart(kernel.parameters, arguments);
  return block;
}

void Launcher::bind(ArgumentBlock &block, size_t index, const kiln_argument &argument,
                    const char *name) const {
  const Parameter &parameter = kernel.parameters[index];
  name = name ? name : parameter.name.c_str();
  if (parameter.rank == 0)
    bindScalar(block, name, parameter, dtypes[index], argument);
  else
    bindView(block, name, parameter, dtypes[index], loadedOn, argument);
}

} // namespace kiln
