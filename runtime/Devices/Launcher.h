// Launches any kernel on any device, knowing only what its manifest says.
#pragma once

#include <optional>
#include <span>

#include "runtime/Devices/Device.h"
#include "runtime/Images/Images.h"
#include "runtime/Support/Dtype.h"

namespace kiln {

/// Whether the last stride is 1, or does not matter.
bool hasPlainRows(const kiln_tensor &tensor);

/// An outer stride that bulk copies cannot follow: it is no multiple of `alignment` bytes from 0 to
/// 2^40.
std::optional<int64_t> misalignedStride(const kiln_tensor &tensor, Dtype dtype, int alignment);

/// Immutable, so threads may share it.
class Launcher {
public:
  /// Loads the kernel called `name`, or the image's only one.
  Launcher(kiln_image image, std::optional<std::string_view> name, kiln_device device);

  const kiln_image &image() const { return loadedImage; }
  const std::string &name() const { return kernel.name; }
  std::span<const kiln_parameter> parameters() const { return publicParameters; }
  size_t workspaceBytes() const { return function->workspaceBytes(); }
  bool isAloneOnWorker() const { return !kernel.sharesMultiprocessor; }

  /// Checks each argument against its parameter, and that none that is written overlaps one that is
  /// read.
  ArgumentBlock bind(std::span<const kiln_argument> arguments) const;

  /// One at a time, which leaves overlaps to the caller. Errors give `name`, or if that is null the
  /// parameter's own.
  void clear(ArgumentBlock &block) const { block.clear(kernel.argumentBytes); }
  void bind(ArgumentBlock &block, size_t index, const kiln_argument &argument,
            const char *name = nullptr) const;

  /// Lets the kernel work beside the stream's previous one, if it can. Kernel::overlapOffset has
  /// the terms.
  void allowOverlap(ArgumentBlock &block) const {
    if (kernel.overlapOffset >= 0)
      block.put(kernel.overlapOffset, uint32_t{1});
  }

  void launch(ArgumentBlock &block, const kiln_launch_options &options,
              TicketCounter counter = TicketCounter::Dirty) const {
    function->launch(block, options, counter);
  }

  void zero(void *words, size_t count, const kiln_launch_options &options) const {
    function->zero(words, count, options);
  }

private:
  kiln_image loadedImage;
  const Kernel &kernel;
  kiln_device loadedOn;
  std::vector<Dtype> dtypes;
  std::vector<kiln_parameter> publicParameters;
  std::unique_ptr<Function> function;
};

} // namespace kiln
