// <kiln/kiln.h> and <kiln/tuning.h>
#include "runtime/Api/Boundary.h"
#include "runtime/Api/Info.h"
#include "runtime/Api/Source.h"
#include "runtime/Devices/CPU/ThreadPool.h"
#include "runtime/Devices/Launcher.h"
#include "runtime/Images/Compiler.h"
#include "runtime/Images/DiskCache.h"
#include "runtime/Support/Log.h"
#include "runtime/Support/PerProcess.h"
#include "runtime/Support/Settings.h"
#include "runtime/Tuning/Override.h"
#include "runtime/Tuning/Search.h"

struct kiln_kernel : kiln::Launcher {
  using Launcher::Launcher;
};

using namespace kiln;

// ---- Tuning

kiln_status kiln_tune(const kiln_tune_options *options, char **json) {
  return create(json, "json", [&] { return newString(tuning::tune(sized(options, "options"))); });
}

// ---- Users' kernels

kiln_status kiln_kernel_load(const kiln_source *source, const char *name, kiln_device device,
                             kiln_kernel **kernel) {
  return create(kernel, "kernel", [&] {
    const Request request = requestFor(sized(source, "source"), targetOf(device));
    return new kiln_kernel(request.schedule ? obtainImage(request)
                                            : tuning::obtainTuned(request, device),
                           name ? std::optional<std::string_view>(name) : std::nullopt, device);
  });
}

void kiln_kernel_destroy(kiln_kernel *kernel) { delete kernel; }

const char *kiln_kernel_name(const kiln_kernel *kernel) { return kernel->name().c_str(); }

const kiln_image *kiln_kernel_image(const kiln_kernel *kernel) { return &kernel->image(); }

size_t kiln_kernel_parameter_count(const kiln_kernel *kernel) {
  return kernel->parameters().size();
}

const kiln_parameter *kiln_kernel_parameter(const kiln_kernel *kernel, size_t index) {
  return index < kernel->parameters().size() ? &kernel->parameters()[index] : nullptr;
}

size_t kiln_kernel_workspace_bytes(const kiln_kernel *kernel) { return kernel->workspaceBytes(); }

kiln_status kiln_kernel_launch(const kiln_kernel *kernel, const kiln_argument *arguments,
                               size_t count, const kiln_launch_options *options) {
  return guard([&] {
    if (count != 0)
      nonNull(arguments, "arguments");
    ArgumentBlock block = nonNull(kernel, "kernel")->bind({arguments, count});
    kernel->launch(block, launchOptions(options));
  });
}

// ---- The process

const char *kiln_version() { return KILN_VERSION; }

kiln_status kiln_configure(const char *setting, const char *value) {
  return guard([&] { configure(nonNull(setting, "setting"), value); });
}

void kiln_forget_kernels() { unsettle(); }

uint64_t kiln_compile_count() { return compileCount(); }

double kiln_compile_milliseconds() { return compileMilliseconds(); }

bool kiln_freeze_planning(bool frozen) { return freeze(frozen); }

void kiln_set_logger(kiln_logger *logger, void *user) { setLogger(logger, user); }

void kiln_set_cpu_team(kiln_cpu_team *team, void *user) {
  perProcess<ThreadPool>().borrow(team, user);
}

kiln_status kiln_info(char **json) {
  return create(json, "json", [] { return newString(describeInstallation()); });
}

kiln_status kiln_cache_list(char **json) {
  return create(json, "json", [] { return newString(Store(cacheFolder()).list()); });
}

kiln_status kiln_cache_prune(const char *max_size, char **json) {
  return create(json, "json", [&] {
    const Trimmed trimmed =
        Store(cacheFolder()).prune(max_size ? parseSize(max_size, "max_size") : cacheLimit());
    return newString({{"removed", trimmed.removed}, {"bytes", trimmed.bytesLeft}});
  });
}

void kiln_string_destroy(char *string) { delete[] string; }
