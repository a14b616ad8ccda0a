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
  Kernel(const Source &source, const std::optional<std::string> &name, int32_t device)
      : device(toDevice(device)), kernel(planning([&] {
          const kiln_source file = toSource(source);
          return create(kiln_kernel_destroy, kiln_kernel_load, &file, orNull(name),
                        toDevice(device));
        })) {}

  /// The name of each parameter, its rank, and whether the kernel writes to it.
  std::vector<std::tuple<std::string, int32_t, bool>> parameters() const {
    std::vector<std::tuple<std::string, int32_t, bool>> result;
    while (const kiln_parameter *next = kiln_kernel_parameter(kernel.get(), result.size()))
      result.emplace_back(next->name, next->rank, next->written);
    return result;
  }

  /// `given` has them in that order.
  void launch(const nb::dict &given) const {
    Call call(given);
    std::vector<kiln_argument> arguments;
    call.forEach([&](const Argument &argument) { arguments.push_back(call.inC(argument)); });
    Launch(device, kiln_kernel_workspace_bytes(kernel.get()))
        .run(kiln_kernel_launch, kernel.get(), arguments.data(), arguments.size());
  }

private:
  kiln_device device;
  Owned<kiln_kernel> kernel;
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
