// kiln._native: the C API for Python. It knows nothing of PyTorch; kiln/_tensors.py describes each
// tensor as a plain tuple, which is many times cheaper to pass than a DLPack capsule.

#include "python/Native.h"

#include <optional>
#include <string>
#include <vector>

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

using namespace nanobind::literals;

namespace kiln {
namespace {

/// The path, and the constants and schedule as JSON.
using Source = std::tuple<std::string, std::string, std::optional<std::string>>;

kiln_source toSource(const Source &source) {
  const auto &[path, constants, schedule] = source;
  return {sizeof(kiln_source), path.c_str(), constants.c_str(), orNull(schedule)};
}

class Kernel {
public:
  Kernel(const Source &source, const std::optional<std::string> &name, int32_t device) {
    const kiln_source file = toSource(source);
    kernel = create(kiln_kernel_destroy, kiln_kernel_load, &file, orNull(name), toDevice(device));
  }

  size_t workspaceBytes() const { return kiln_kernel_workspace_bytes(kernel.get()); }

  /// The name of each parameter, its rank, and whether the kernel writes to it.
  std::vector<std::tuple<std::string, int32_t, bool>> parameters() const {
    std::vector<std::tuple<std::string, int32_t, bool>> result;
    while (const kiln_parameter *next = kiln_kernel_parameter(kernel.get(), result.size()))
      result.emplace_back(next->name, next->rank, next->written);
    return result;
  }

  void launch(const nb::list &values, uintptr_t stream, uintptr_t workspace) const {
    std::vector<kiln_tensor> tensors(values.size());
    std::vector<kiln_argument> arguments(values.size());
    for (size_t i = 0; i < values.size(); ++i)
      arguments[i] = toArgument(values[i], tensors[i]);
    const kiln_launch_options options = launchOptions(stream, workspace, workspaceBytes());
    call(kiln_kernel_launch, kernel.get(), arguments.data(), arguments.size(), &options);
  }

private:
  Owned<kiln_kernel> kernel{nullptr, nullptr};
};

std::string compile(const Source &source, const char *target) {
  const kiln_source file = toSource(source);
  return kiln_image_manifest(create(kiln_image_destroy, kiln_compile, &file, target).get());
}

std::string prune(const std::optional<std::string> &maxSize) {
  return text(kiln_cache_prune, orNull(maxSize));
}

/// `trial` gives its seconds, or None if the result is wrong. What it raises is passed on.
std::string tune(const nb::callable &trial, int32_t rounds, int32_t jobs) {
  struct Context {
    const nb::callable &run;
    std::exception_ptr raised;
  } context{trial};
  kiln_tune_options options{sizeof options, nullptr, &context, rounds, jobs};
  options.trial = [](void *user, double *seconds) {
    Context &self = *static_cast<Context *>(user);
    const nb::gil_scoped_acquire acquire;
    try {
      const auto result = nb::cast<std::optional<double>>(self.run());
      *seconds = result.value_or(0);
      return result ? KILN_VERDICT_RIGHT : KILN_VERDICT_WRONG;
    } catch (...) {
      self.raised = std::current_exception();
      return KILN_VERDICT_STOP;
    }
  };
  try {
    return text(kiln_tune, &options);
  } catch (...) {
    std::rethrow_exception(context.raised ? context.raised : std::current_exception());
  }
}

void configure(const char *setting, const std::optional<std::string> &value) {
  call(kiln_configure, setting, orNull(value));
}

} // namespace
} // namespace kiln

NB_MODULE(_native, module) {
  using namespace kiln;
  nb::set_leak_warnings(false); // Remembered plans may outlive the interpreter.

  const nb::exception<CompileError> compileError(module, "CompileError", PyExc_RuntimeError);
  compileError.attr("__module__") = "kiln";
  compileError.attr("__doc__") = "A mistake in a kernel's source, or a failure of the compiler.";

  const nb::exception<ColdError> coldError(module, "ColdError", PyExc_RuntimeError);
  coldError.attr("__module__") = "kiln";
  coldError.attr("__doc__") = "A kernel is not in KILN_BUNDLE, or is first needed in a capture.";

  nb::dict dtypes;
  for (int code = KILN_DTYPE_F32; code <= KILN_DTYPE_E5M2; ++code)
    dtypes[kiln_dtype_name(static_cast<kiln_dtype>(code))] = code;
  module.attr("DTYPES") = dtypes;
  module.attr("MAX_RANK") = KILN_MAX_RANK;
  module.attr("VERSION") = kiln_version();

  module.def("compile", compile);
  module.def("configure", configure, "setting"_a, "value"_a.none());
  module.def("compile_count", kiln_compile_count,
             "How many times this process has run the compiler.");
  module.def("compile_milliseconds", kiln_compile_milliseconds, "How long those runs took in all.");
  module.def("freeze_planning", kiln_freeze_planning);
  module.def("tune", tune);
  module.def("cache_list", [] { return text(kiln_cache_list); });
  module.def("cache_prune", prune, "max_size"_a.none());

  defineAttention(module);
  defineFp8(module);
  defineServing(module);

  nb::class_<Kernel>(module, "Kernel")
      .def(nb::init<const Source &, const std::optional<std::string> &, int32_t>(), "source"_a,
           "name"_a.none(), "device"_a)
      .def_prop_ro("workspace_bytes", &Kernel::workspaceBytes)
      .def_prop_ro("parameters", &Kernel::parameters)
      .def("launch", &Kernel::launch);
}
