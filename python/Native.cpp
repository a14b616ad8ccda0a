// kiln._native: the C API for Python. A function that takes tensors takes them in a dict, by name.

#include "python/Native.h"

#include <dlfcn.h>

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>

#include "python/Plans.h"

using namespace nanobind::literals;

namespace kiln {
namespace {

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
    ++forgettings, ++trials;
    try {
      const auto result = nb::cast<std::optional<double>>(self.run());
      *seconds = result.value_or(0);
      return result ? KILN_VERDICT_RIGHT : KILN_VERDICT_WRONG;
    } catch (...) {
      self.raised = std::current_exception();
      return KILN_VERDICT_STOP;
    }
  };
  char *report = nullptr;
  const kiln_status status = [&] {
    const nb::gil_scoped_release release;
    return kiln_tune(&options, &report);
  }();
  ++forgettings, ++trials;
  if (context.raised)
    std::rethrow_exception(context.raised);
  check(status);
  return Owned<char>(report, kiln_string_destroy).get();
}

void configure(const char *setting, const std::optional<std::string> &value) {
  check(kiln_configure(setting, orNull(value)));
}

/// PyTorch's threads spin for a while after each of its operators, on the cores that Kiln's would
/// need. Every OpenMP runtime has this entry.
void borrowOpenMp() {
  using Parallel = void(void (*job)(void *), void *argument, unsigned threads, unsigned flags);
  const auto team = [](void (*job)(void *), void *argument, void *parallel) {
    reinterpret_cast<Parallel *>(parallel)(job, argument, /*threads=*/0, /*flags=*/0);
  };
  if (void *parallel = dlsym(RTLD_DEFAULT, "GOMP_parallel"))
    kiln_set_cpu_team(team, parallel);
}

void translate(const std::exception_ptr &thrown, void *) {
  try {
    std::rethrow_exception(thrown);
  } catch (const OSError &error) {
    PyErr_SetString(PyExc_OSError, error.what());
  }
}

} // namespace
} // namespace kiln

NB_MODULE(_native, module) {
  using namespace kiln;
  nb::set_leak_warnings(false); // What the module keeps outlives the interpreter.

  const nb::exception<CompileError> compileError(module, "CompileError", PyExc_RuntimeError);
  compileError.attr("__module__") = "kiln";
  compileError.attr("__doc__") = "A mistake in a kernel's source, or a failure of the compiler.";

  const nb::exception<ColdError> coldError(module, "ColdError", PyExc_RuntimeError);
  coldError.attr("__module__") = "kiln";
  coldError.attr("__doc__") = "A kernel is not in KILN_BUNDLE, or is first needed in a capture.";

  nb::register_exception_translator(translate);

  module.attr("VERSION") = kiln_version();
  module.attr("MAX_RANK") = KILN_MAX_RANK;
  module.def("configure", configure, "setting"_a, "value"_a.none());
  module.def("compile_count", kiln_compile_count,
             "How many times this process has run the compiler.");
  module.def("compile_milliseconds", kiln_compile_milliseconds, "How long those runs took in all.");
  module.def("check", [](int32_t device) { check(kiln_device_check(toDevice(device))); });
  module.def("tune", tune);
  module.def("cache_list", [] { return text(kiln_cache_list); }, WithoutGil());
  module.def("cache_fp8", [] { return text(kiln_cache_fp8); }, WithoutGil());
  module.def("cache_prune", prune, "max_size"_a.none(), WithoutGil());
  module.def("forget", [] { kiln_forget_kernels(), ++forgettings; });
  module.def("before_compiling", [](nb::callable hook) { beforeCompiling = hook.release(); });
  module.def("borrow_openmp", borrowOpenMp);
  module.def("use_hip", [] { gpuType = KILN_DEVICE_HIP; });

  defineTensors(module);
  defineAttention(module);
  defineServing(module);
  defineFp8(module);
  defineKernels(module);
  defineWarm(module);
}
