// Users' own kernels, for Python.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "python/Plans.h"

using namespace nanobind::literals;

namespace kiln {
namespace {

/// The path, the constants and the schedule as JSON, and the text if it is not the file's.
using Source =
    std::tuple<std::string, std::string, std::optional<std::string>, std::optional<std::string>>;

kiln_source toSource(const Source &source) {
  const auto &[path, constants, schedule, text] = source;
  return {sizeof(kiln_source), path.c_str(), constants.c_str(), orNull(schedule), orNull(text)};
}

class Kernel {
public:
  Kernel(Source source, std::optional<std::string> name, int32_t device)
      : source(std::move(source)), name(std::move(name)), device(toDevice(device)), kernel(load()) {
  }

  /// The name of each parameter, its rank, and whether the kernel writes to it.
  std::vector<std::tuple<std::string, int32_t, bool>> parameters() const {
    std::vector<std::tuple<std::string, int32_t, bool>> result;
    while (const kiln_parameter *next = kiln_kernel_parameter(kernel.get(), result.size()))
      result.emplace_back(next->name, next->rank, next->written);
    return result;
  }

  /// `given` has them in that order.
  void launch(const nb::dict &given) {
    if (loadedAt != trials)
      kernel = load(), loadedAt = trials;
    const std::shared_ptr held = kernel; // Another thread may load it anew during the launch.
    Call call(given);
    std::vector<kiln_argument> arguments;
    call.forEach([&](const Argument &argument) { arguments.push_back(call.inC(argument)); });
    Launch(device, kiln_kernel_workspace_bytes(held.get()))
        .run(kiln_kernel_launch, held.get(), arguments.data(), arguments.size());
  }

private:
  Owned<kiln_kernel> load() const {
    const kiln_source file = toSource(source);
    return planning(
        [&] { return create(kiln_kernel_destroy, kiln_kernel_load, &file, orNull(name), device); });
  }

  Source source;
  std::optional<std::string> name;
  kiln_device device;
  uint64_t loadedAt = trials;
  std::shared_ptr<kiln_kernel> kernel;
};

std::string compile(const Source &source, const char *target) {
  const kiln_source file = toSource(source);
  return kiln_image_manifest(create(kiln_image_destroy, kiln_compile, &file, target).get());
}

} // namespace

void defineKernels(nb::module_ &module) {
  module.def("compile", compile, WithoutGil());
  nb::class_<Kernel>(module, "Kernel")
      .def(nb::init<const Source &, const std::optional<std::string> &, int32_t>(), "source"_a,
           "name"_a.none(), "device"_a)
      .def_prop_ro("parameters", &Kernel::parameters)
      .def("launch", &Kernel::launch);
}

} // namespace kiln
