// The C API: checks pointers and struct sizes, and lets no exception out.
#include <kiln/kiln.h>

#include <cstring>

#include "cache/Files.h"
#include "cache/Fp8Report.h"
#include "runtime/Api/Info.h"
#include "runtime/Attention/Append.h"
#include "runtime/Attention/Dropout.h"
#include "runtime/Attention/Merge.h"
#include "runtime/Attention/Migration.h"
#include "runtime/Attention/Narrow.h"
#include "runtime/Attention/Quantize.h"
#include "runtime/Attention/Training.h"
#include "runtime/Images/Compiler.h"
#include "runtime/Images/DiskCache.h"
#include "runtime/Images/KernelLibrary.h"
#include "runtime/Support/Log.h"
#include "runtime/Support/Settings.h"
#include "runtime/Tuning/Search.h"

struct kiln_plan : kiln::attention::ForwardPlan {
  using ForwardPlan::ForwardPlan;
};

struct kiln_backward_plan : kiln::attention::BackwardPlan {
  using BackwardPlan::BackwardPlan;
};

struct kiln_dropout_plan : kiln::attention::DropoutPlan {
  using DropoutPlan::DropoutPlan;
};

struct kiln_quantize_plan : kiln::attention::QuantizePlan {
  using QuantizePlan::QuantizePlan;
};

struct kiln_narrow_plan : kiln::attention::NarrowPlan {
  using NarrowPlan::NarrowPlan;
};

struct kiln_fp8_training_plan : kiln::attention::TrainingPlan {
  using TrainingPlan::TrainingPlan;
};

struct kiln_append_plan : kiln::attention::AppendPlan {
  using AppendPlan::AppendPlan;
};

struct kiln_merge_plan : kiln::attention::MergePlan {
  using MergePlan::MergePlan;
};

struct kiln_kernel : kiln::Launcher {
  using Launcher::Launcher;
};

using namespace kiln;
using Json = nlohmann::json;

namespace {

thread_local std::string lastError;

template <typename Body>
kiln_status guard(Body body) {
  const auto report = [](kiln_status status, const std::exception &error) {
    lastError = error.what();
    return status;
  };
  try {
    body();
    return KILN_OK;
  } catch (const Failure &failure) {
    return report(failure.status, failure);
  } catch (const SourceError &error) {
    return report(KILN_ERROR_SOURCE, error);
  } catch (const FileError &error) {
    return report(KILN_ERROR_FILE, error);
  } catch (const std::exception &error) {
    return report(KILN_ERROR_SYSTEM, error);
  }
}

template <typename T>
T *nonNull(T *pointer, const char *name) {
  if (!pointer)
    refuse("{}: must not be null", name);
  return pointer;
}

/// Stores what `make` returns in `*result`, which is null after a failure.
template <typename T, typename Make>
kiln_status create(T **result, const char *name, Make make) {
  return guard([&] {
    *nonNull(result, name) = nullptr;
    *result = make();
  });
}

/// The size that each struct had when it was first released.
template <typename T>
constexpr size_t kFirstSize = sizeof(T);
template <>
constexpr size_t kFirstSize<kiln_plan_options> = offsetof(kiln_plan_options, has_score_shift);
template <>
constexpr size_t kFirstSize<kiln_plan_arguments> = offsetof(kiln_plan_arguments, score_shift);
template <>
constexpr size_t kFirstSize<kiln_backward_options> =
    offsetof(kiln_backward_options, has_key_centres);
template <>
constexpr size_t kFirstSize<kiln_backward_arguments> =
    offsetof(kiln_backward_arguments, key_centres);

/// A program built with an earlier header passes a shorter struct, whose missing fields are zero.
/// One built with a later header may pass a longer one, if it leaves the new fields zero.
template <typename T>
T sized(const T *given, const char *name) {
  const size_t size = nonNull(given, name)->struct_size, known = std::min(size, sizeof(T));
  constexpr size_t kLargestPlausible = 4096;
  if (size < kFirstSize<T> || size > kLargestPlausible)
    refuse("{}: struct_size must be the struct's size, {}, but is {}", name, sizeof(T), size);
  const auto unknown = std::span(reinterpret_cast<const char *>(given), size).subspan(known);
  if (std::ranges::any_of(unknown, [](char byte) { return byte != 0; }))
    refuse("{}: a field is set that Kiln {} does not have", name, kiln_version());
  T whole{};
  std::memcpy(&whole, given, known);
  return whole;
}

kiln_launch_options launchOptions(const kiln_launch_options *options) {
  return options ? sized(options, "options") : kiln_launch_options{};
}

Json parseObject(const char *text, const char *name) {
  Json json;
  try {
    json = fromText(text);
  } catch (const std::exception &error) {
    refuse("{}: {}", name, error.what());
  }
  if (!json.is_object())
    refuse("{}: expected a JSON object, got {}", name, json.type_name());
  return json;
}

kiln_image obtain(const kiln_source &source, Target target) {
  Variant variant{.target = std::string(target.name)};
  if (source.constants)
    variant.constants = parseObject(source.constants, "constants");
  if (source.schedule)
    variant.schedule = parseObject(source.schedule, "schedule");
  return obtainImage(requestForFile(nonNull(source.path, "path"), variant, kernelLibrary()));
}

char *newString(const Json &json) {
  const std::string text = toText(json);
  return std::strcpy(new char[text.size() + 1], text.c_str());
}

} // namespace

const char *kiln_last_error() { return lastError.c_str(); }

// ---- Devices and tensors

const char *kiln_dtype_name(kiln_dtype dtype) {
  const auto *found = std::ranges::find(kDtypes, dtype, &Dtype::code);
  return found == kDtypes.end() ? nullptr : found->name;
}

kiln_status kiln_default_device(kiln_device *device) {
  return guard([&] { *nonNull(device, "device") = defaultDevice(); });
}

kiln_status kiln_device_allocate(kiln_device device, size_t bytes, void **memory) {
  return create(memory, "memory",
                [&] { return openDevice(device).allocate(std::max<size_t>(bytes, 1)); });
}

kiln_status kiln_device_free(kiln_device device, void *memory) {
  return guard([&] {
    if (memory)
      openDevice(device).free(memory);
  });
}

kiln_status kiln_copy_to_device(kiln_device device, void *to, const void *from, size_t bytes) {
  return guard([&] {
    if (bytes != 0)
      openDevice(device).copyIn(nonNull(to, "to"), nonNull(from, "from"), bytes);
  });
}

kiln_status kiln_copy_from_device(kiln_device device, void *to, const void *from, size_t bytes) {
  return guard([&] {
    if (bytes != 0)
      openDevice(device).copyOut(nonNull(to, "to"), nonNull(from, "from"), bytes);
  });
}

kiln_status kiln_device_synchronize(kiln_device device) {
  return guard([&] { openDevice(device).synchronize(); });
}

kiln_status kiln_device_check(kiln_device device) {
  return guard([&] { attention::checkDevice(device); });
}

kiln_status kiln_device_has_fnuz(kiln_device device, bool *answer) {
  return guard([&] { *nonNull(answer, "answer") = targetOf(device).fp8 == Fp8Format::Fnuz; });
}

// ---- Images

const char *kiln_origin_name(kiln_origin origin) {
  switch (origin) {
  case KILN_ORIGIN_COMPILED:
    return "compiled";
  case KILN_ORIGIN_DISK:
    return "disk";
  case KILN_ORIGIN_MEMORY:
    return "memory";
  case KILN_ORIGIN_BUNDLE:
    return "bundle";
  }
  return nullptr;
}

kiln_status kiln_compile(const kiln_source *source, const char *target, kiln_image **image) {
  return create(image, "image", [&] {
    return new kiln_image(
        obtain(sized(source, "source"), targetNamed(nonNull(target, "target"), "target")));
  });
}

void kiln_image_destroy(kiln_image *image) { delete image; }

const char *kiln_image_target(const kiln_image *image) { return image->target.c_str(); }

const char *kiln_image_path(const kiln_image *image) {
  return image->path.empty() ? nullptr : image->path.c_str();
}

const char *kiln_image_manifest(const kiln_image *image) { return image->entry->manifest.c_str(); }

kiln_origin kiln_image_origin(const kiln_image *image) { return image->origin; }

double kiln_image_milliseconds(const kiln_image *image) { return image->milliseconds; }

// ---- Attention

bool kiln_needs_strided(const kiln_tensor *tensor) {
  return tensor && attention::needsStrided(*tensor);
}

kiln_status kiln_plan_create(const kiln_plan_options *options, kiln_plan **plan) {
  return create(plan, "plan",
                [&] { return new kiln_plan(attention::Recipe(sized(options, "options"))); });
}

void kiln_plan_destroy(kiln_plan *plan) { delete plan; }

const kiln_image *kiln_plan_image(const kiln_plan *plan) { return &plan->launcher().image(); }

size_t kiln_plan_workspace_bytes(const kiln_plan *plan) { return plan->workspaceBytes(0, 0, 0); }

size_t kiln_plan_workspace_bytes_for(const kiln_plan *plan, int64_t batch, int64_t queries,
                                     int64_t heads) {
  return plan->workspaceBytes(batch, queries, heads);
}

kiln_status kiln_plan_run(const kiln_plan *plan, const kiln_plan_arguments *arguments,
                          const kiln_launch_options *options) {
  return guard(
      [&] { nonNull(plan, "plan")->run(sized(arguments, "arguments"), launchOptions(options)); });
}

kiln_status kiln_backward_plan_create(const kiln_backward_options *options,
                                      kiln_backward_plan **plan) {
  return create(plan, "plan", [&] {
    const kiln_backward_options backward = sized(options, "options");
    return new kiln_backward_plan(attention::Recipe(sized(backward.forward, "forward")), backward);
  });
}

void kiln_backward_plan_destroy(kiln_backward_plan *plan) { delete plan; }

const kiln_image *kiln_backward_plan_image(const kiln_backward_plan *plan, size_t index) {
  return plan->image(index);
}

size_t kiln_backward_plan_workspace_bytes(const kiln_backward_plan *plan, int64_t batch,
                                          int64_t queries, int64_t heads) {
  return kiln_backward_plan::workspaceBytes(batch, queries, heads);
}

kiln_status kiln_backward_plan_run(const kiln_backward_plan *plan,
                                   const kiln_backward_arguments *arguments,
                                   const kiln_launch_options *options) {
  return guard([&] {
    const kiln_backward_arguments backward = sized(arguments, "arguments");
    nonNull(plan, "plan")
        ->run(sized(backward.forward, "forward"), backward, launchOptions(options));
  });
}

kiln_status kiln_dropout_plan_create(const kiln_dropout_options *options,
                                     kiln_dropout_plan **plan) {
  return create(plan, "plan", [&] { return new kiln_dropout_plan(sized(options, "options")); });
}

void kiln_dropout_plan_destroy(kiln_dropout_plan *plan) { delete plan; }

size_t kiln_dropout_plan_workspace_bytes(const kiln_dropout_plan *plan) {
  return plan->launcher().workspaceBytes();
}

kiln_status kiln_dropout_plan_run(const kiln_dropout_plan *plan,
                                  const kiln_dropout_arguments *arguments,
                                  const kiln_launch_options *options) {
  return guard(
      [&] { nonNull(plan, "plan")->run(sized(arguments, "arguments"), launchOptions(options)); });
}

// ---- fp8

kiln_status kiln_quantize_plan_create(const kiln_quantize_options *options,
                                      kiln_quantize_plan **plan) {
  return create(plan, "plan", [&] { return new kiln_quantize_plan(sized(options, "options")); });
}

void kiln_quantize_plan_destroy(kiln_quantize_plan *plan) { delete plan; }

size_t kiln_quantize_plan_workspace_bytes(const kiln_quantize_plan *plan) {
  return plan->launcher().workspaceBytes();
}

kiln_status kiln_quantize_plan_run(const kiln_quantize_plan *plan,
                                   const kiln_quantize_arguments *arguments,
                                   const kiln_launch_options *options) {
  return guard(
      [&] { nonNull(plan, "plan")->run(sized(arguments, "arguments"), launchOptions(options)); });
}

kiln_status kiln_narrow_plan_create(const kiln_plan_options *attention, kiln_narrow_plan **plan) {
  return create(plan, "plan", [&] {
    return new kiln_narrow_plan(attention::Recipe(sized(attention, "attention")));
  });
}

void kiln_narrow_plan_destroy(kiln_narrow_plan *plan) { delete plan; }

size_t kiln_narrow_plan_workspace_bytes(const kiln_narrow_plan *plan) {
  return kiln_narrow_plan::workspaceBytes();
}

kiln_status kiln_narrow_plan_run(const kiln_narrow_plan *plan,
                                 const kiln_narrow_arguments *arguments,
                                 const kiln_launch_options *options) {
  return guard([&] {
    const kiln_narrow_arguments narrow = sized(arguments, "arguments");
    nonNull(plan, "plan")
        ->run(sized(narrow.attention, "attention"), narrow, launchOptions(options));
  });
}

kiln_status kiln_fp8_training_plan_create(const kiln_fp8_training_options *options,
                                          kiln_fp8_training_plan **plan) {
  return create(plan, "plan",
                [&] { return new kiln_fp8_training_plan(sized(options, "options")); });
}

void kiln_fp8_training_plan_destroy(kiln_fp8_training_plan *plan) { delete plan; }

size_t kiln_fp8_training_plan_workspace_bytes(const kiln_fp8_training_plan *plan, int64_t tokens,
                                              int64_t heads) {
  return plan->workspaceBytes(tokens, heads);
}

kiln_status kiln_fp8_training_plan_run(const kiln_fp8_training_plan *plan,
                                       const kiln_fp8_training_arguments *arguments,
                                       const kiln_launch_options *options) {
  return guard(
      [&] { nonNull(plan, "plan")->run(sized(arguments, "arguments"), launchOptions(options)); });
}

kiln_status kiln_image_fp8(const kiln_image *image, char **json) {
  return create(json, "json",
                [&] { return newString(reportFp8(*nonNull(image, "image")->entry, image->path)); });
}

kiln_status kiln_cache_fp8(char **json) {
  return create(json, "json", [] { return newString(reportFp8(Store(cacheFolder()))); });
}

// ---- Serving

kiln_status kiln_append_plan_create(const kiln_append_options *options, kiln_append_plan **plan) {
  return create(plan, "plan", [&] { return new kiln_append_plan(sized(options, "options")); });
}

void kiln_append_plan_destroy(kiln_append_plan *plan) { delete plan; }

kiln_status kiln_append_plan_run(const kiln_append_plan *plan,
                                 const kiln_append_arguments *arguments,
                                 const kiln_launch_options *options) {
  return guard(
      [&] { nonNull(plan, "plan")->run(sized(arguments, "arguments"), launchOptions(options)); });
}

kiln_status kiln_append_plan_variants(const kiln_append_options *options, char **json) {
  return create(json, "json", [&] {
    return newString(Json::array({kiln_append_plan::module(sized(options, "options"))}));
  });
}

kiln_status kiln_merge_plan_create(const kiln_merge_options *options, kiln_merge_plan **plan) {
  return create(plan, "plan", [&] { return new kiln_merge_plan(sized(options, "options")); });
}

void kiln_merge_plan_destroy(kiln_merge_plan *plan) { delete plan; }

kiln_status kiln_merge_plan_run(const kiln_merge_plan *plan, const kiln_merge_arguments *arguments,
                                const kiln_launch_options *options) {
  return guard(
      [&] { nonNull(plan, "plan")->run(sized(arguments, "arguments"), launchOptions(options)); });
}

kiln_status kiln_merge_plan_variants(const kiln_merge_options *options, char **json) {
  return create(json, "json", [&] {
    return newString(Json::array({kiln_merge_plan::module(sized(options, "options"))}));
  });
}

kiln_status kiln_plan_variants(const kiln_plan_options *options, char **json) {
  return create(json, "json", [&] {
    return newString(kiln_plan::modules(attention::Recipe(sized(options, "options"))));
  });
}

kiln_status kiln_bundle_add(const char *folder, const char *variant, const char *target,
                            kiln_image **image) {
  return create(image, "image", [&] {
    Json given = parseObject(nonNull(variant, "variant"), "variant");
    if (!given["module"].is_string() || !given["constants"].is_object())
      refuse(R"(variant: expected a "module" and its "constants")");
    const Json sources = given.value("sources", Json::object());
    if (!sources.is_object() || !std::ranges::all_of(sources, std::mem_fn(&Json::is_string)))
      refuse(R"(variant: its "sources" must be an object of texts)");
    const std::string_view name = targetNamed(nonNull(target, "target"), "target").name;
    std::vector<kiln_image> added;
    for (const auto &each : attention::successorsOf({given["module"], given["constants"], sources}))
      added.push_back(attention::addModuleToBundle(each, name, nonNull(folder, "folder")));
    return new kiln_image(added.front());
  });
}

// ---- Tuning

kiln_status kiln_tune(const kiln_tune_options *options, char **json) {
  return create(json, "json", [&] { return newString(tuning::tune(sized(options, "options"))); });
}

// ---- Users' kernels

kiln_status kiln_kernel_load(const kiln_source *source, const char *name, kiln_device device,
                             kiln_kernel **kernel) {
  return create(kernel, "kernel", [&] {
    return new kiln_kernel(obtain(sized(source, "source"), targetOf(device)),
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

uint64_t kiln_compile_count() { return compileCount(); }

double kiln_compile_milliseconds() { return compileMilliseconds(); }

bool kiln_freeze_planning(bool frozen) { return freeze(frozen); }

void kiln_set_logger(kiln_logger *logger, void *user) { setLogger(logger, user); }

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
