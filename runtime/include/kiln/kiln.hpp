// Kiln's C API for C++17: handles free themselves, struct sizes are filled in, and a failure is an
// exception. <kiln/kiln.h> says what each call does.
#pragma once

#include <exception>
#include <functional>
#include <initializer_list>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <type_traits>

#include <kiln/kiln.h>

namespace kiln {
inline namespace v1 {

class Error : public std::runtime_error {
public:
  Error(kiln_status status, const std::string &message)
      : std::runtime_error(message), code(status) {}

  kiln_status status() const { return code; }

private:
  kiln_status code;
};

inline void check(kiln_status status) {
  if (status != KILN_OK)
    throw Error(status, kiln_last_error());
}

namespace detail {

template <typename T>
using Owned = std::unique_ptr<T, void (*)(T *)>;

/// Calls a function whose last parameter receives a new handle.
template <typename T, typename Create, typename... Arguments>
Owned<T> own(void (*destroy)(T *), Create create, Arguments... arguments) {
  T *handle = nullptr;
  check(create(arguments..., &handle));
  return {handle, destroy};
}

template <typename T>
const T *sized(T &options) {
  options.struct_size = sizeof(T);
  return &options;
}

} // namespace detail

inline kiln_device defaultDevice() {
  kiln_device device{};
  check(kiln_default_device(&device));
  return device;
}

/// A tensor whose elements lie one after another, the last axis fastest.
inline kiln_tensor denseTensor(void *data, kiln_dtype dtype, kiln_device device,
                               std::initializer_list<int64_t> shape) {
  if (shape.size() > KILN_MAX_RANK)
    throw Error(KILN_ERROR_ARGUMENT, "shape: it has more than KILN_MAX_RANK axes");
  kiln_tensor tensor{data, dtype, device, static_cast<int32_t>(shape.size()), {}, {}};
  uint64_t stride = 1;
  for (int axis = tensor.rank - 1; axis >= 0; --axis) {
    tensor.shape[axis] = shape.begin()[axis];
    tensor.strides[axis] = static_cast<int64_t>(stride);
    stride *= static_cast<uint64_t>(tensor.shape[axis]);
  }
  return tensor;
}

/// Memory on a device.
class Buffer {
public:
  Buffer(kiln_device device, size_t bytes) : memory(nullptr, Free{device}), bytes(bytes) {
    void *data = nullptr;
    check(kiln_device_allocate(device, bytes, &data));
    memory.reset(data);
  }

  void *data() const { return memory.get(); }
  size_t size() const { return bytes; }
  kiln_device device() const { return memory.get_deleter().device; }

  /// Both copy `size()` bytes.
  void copyFrom(const void *host) const {
    check(kiln_copy_to_device(device(), data(), host, bytes));
  }
  void copyTo(void *host) const { check(kiln_copy_from_device(device(), host, data(), bytes)); }

private:
  struct Free {
    void operator()(void *data) const { kiln_device_free(device, data); }
    kiln_device device;
  };

  std::unique_ptr<void, Free> memory;
  size_t bytes;
};

/// Compiles into the cache. The kiln_image_* functions read the result.
inline detail::Owned<kiln_image> compile(kiln_source source, const char *target) {
  return detail::own(kiln_image_destroy, kiln_compile, detail::sized(source), target);
}

class Plan {
public:
  explicit Plan(kiln_plan_options options)
      : plan(detail::own(kiln_plan_destroy, kiln_plan_create, detail::sized(options))) {}
  /// As kiln_plan_for.
  Plan(kiln_plan_options options, kiln_plan_arguments arguments)
      : plan(detail::own(kiln_plan_destroy, kiln_plan_for, detail::sized(options),
                         detail::sized(arguments))) {}

  kiln_plan *get() const { return plan.get(); }
  const kiln_image *image() const { return kiln_plan_image(get()); }
  size_t workspaceBytes(kiln_plan_arguments arguments) const {
    size_t bytes = 0;
    check(kiln_plan_workspace_bytes_of(get(), detail::sized(arguments), &bytes));
    return bytes;
  }
  size_t workspaceBytes() const { return kiln_plan_workspace_bytes(get()); }
  size_t workspaceBytes(int64_t batch, int64_t queries, int64_t heads) const {
    return kiln_plan_workspace_bytes_for(get(), batch, queries, heads);
  }

  void run(kiln_plan_arguments arguments, kiln_launch_options options = {}) const {
    check(kiln_plan_run(get(), detail::sized(arguments), detail::sized(options)));
  }

private:
  detail::Owned<kiln_plan> plan;
};

class BackwardPlan {
public:
  /// `options.forward` is set to `forward`.
  explicit BackwardPlan(kiln_plan_options forward, kiln_backward_options options = {})
      : plan(nullptr, kiln_backward_plan_destroy) {
    options.forward = detail::sized(forward);
    plan =
        detail::own(kiln_backward_plan_destroy, kiln_backward_plan_create, detail::sized(options));
  }

  /// As kiln_backward_plan_for. Each `forward` field is set to the struct that comes before it.
  BackwardPlan(kiln_plan_options forwardOptions, kiln_backward_options options,
               kiln_plan_arguments forward, kiln_backward_arguments arguments)
      : plan(nullptr, kiln_backward_plan_destroy) {
    options.forward = detail::sized(forwardOptions);
    arguments.forward = detail::sized(forward);
    plan = detail::own(kiln_backward_plan_destroy, kiln_backward_plan_for, detail::sized(options),
                       detail::sized(arguments));
  }

  kiln_backward_plan *get() const { return plan.get(); }
  size_t workspaceBytes(kiln_plan_arguments forward, kiln_backward_arguments arguments) const {
    size_t bytes = 0;
    arguments.forward = detail::sized(forward);
    check(kiln_backward_plan_workspace_bytes_of(get(), detail::sized(arguments), &bytes));
    return bytes;
  }
  size_t workspaceBytes(int64_t batch, int64_t queries, int64_t heads) const {
    return kiln_backward_plan_workspace_bytes(get(), batch, queries, heads);
  }

  /// `arguments.forward` is set to `forward`.
  void run(kiln_plan_arguments forward, kiln_backward_arguments arguments,
           kiln_launch_options options) const {
    arguments.forward = detail::sized(forward);
    check(kiln_backward_plan_run(get(), detail::sized(arguments), detail::sized(options)));
  }

private:
  detail::Owned<kiln_backward_plan> plan;
};

class DropoutPlan {
public:
  explicit DropoutPlan(kiln_dropout_options options)
      : plan(detail::own(kiln_dropout_plan_destroy, kiln_dropout_plan_create,
                         detail::sized(options))) {}

  kiln_dropout_plan *get() const { return plan.get(); }
  size_t workspaceBytes() const { return kiln_dropout_plan_workspace_bytes(get()); }

  void run(kiln_dropout_arguments arguments, kiln_launch_options options = {}) const {
    check(kiln_dropout_plan_run(get(), detail::sized(arguments), detail::sized(options)));
  }

private:
  detail::Owned<kiln_dropout_plan> plan;
};

class QuantizePlan {
public:
  explicit QuantizePlan(kiln_quantize_options options)
      : plan(detail::own(kiln_quantize_plan_destroy, kiln_quantize_plan_create,
                         detail::sized(options))) {}

  kiln_quantize_plan *get() const { return plan.get(); }
  size_t workspaceBytes() const { return kiln_quantize_plan_workspace_bytes(get()); }

  void run(kiln_quantize_arguments arguments, kiln_launch_options options = {}) const {
    check(kiln_quantize_plan_run(get(), detail::sized(arguments), detail::sized(options)));
  }

private:
  detail::Owned<kiln_quantize_plan> plan;
};

class Fp8TrainingPlan {
public:
  explicit Fp8TrainingPlan(kiln_fp8_training_options options)
      : plan(detail::own(kiln_fp8_training_plan_destroy, kiln_fp8_training_plan_create,
                         detail::sized(options))) {}

  kiln_fp8_training_plan *get() const { return plan.get(); }
  size_t workspaceBytes(int64_t tokens, int64_t heads) const {
    return kiln_fp8_training_plan_workspace_bytes(get(), tokens, heads);
  }

  void run(kiln_fp8_training_arguments arguments, kiln_launch_options options) const {
    check(kiln_fp8_training_plan_run(get(), detail::sized(arguments), detail::sized(options)));
  }

private:
  detail::Owned<kiln_fp8_training_plan> plan;
};

class AppendPlan {
public:
  explicit AppendPlan(kiln_append_options options)
      : plan(detail::own(kiln_append_plan_destroy, kiln_append_plan_create,
                         detail::sized(options))) {}

  kiln_append_plan *get() const { return plan.get(); }

  void run(kiln_append_arguments arguments, kiln_launch_options options = {}) const {
    check(kiln_append_plan_run(get(), detail::sized(arguments), detail::sized(options)));
  }

private:
  detail::Owned<kiln_append_plan> plan;
};

class MergePlan {
public:
  explicit MergePlan(kiln_merge_options options)
      : plan(detail::own(kiln_merge_plan_destroy, kiln_merge_plan_create, detail::sized(options))) {
  }

  kiln_merge_plan *get() const { return plan.get(); }

  void run(kiln_merge_arguments arguments, kiln_launch_options options = {}) const {
    check(kiln_merge_plan_run(get(), detail::sized(arguments), detail::sized(options)));
  }

private:
  detail::Owned<kiln_merge_plan> plan;
};

class IndexPlan {
public:
  explicit IndexPlan(kiln_index_options options)
      : plan(detail::own(kiln_index_plan_destroy, kiln_index_plan_create, detail::sized(options))) {
  }

  kiln_index_plan *get() const { return plan.get(); }

  void run(kiln_index_arguments arguments, kiln_launch_options options = {}) const {
    check(kiln_index_plan_run(get(), detail::sized(arguments), detail::sized(options)));
  }

private:
  detail::Owned<kiln_index_plan> plan;
};

/// A tensor, which must outlive the result, or a number, as an argument of a launch.
inline kiln_argument argument(const kiln_tensor &tensor) {
  return {KILN_ARGUMENT_TENSOR, {&tensor}};
}

template <typename Number, typename = std::enable_if_t<!std::is_base_of_v<kiln_tensor, Number>>>
kiln_argument argument(Number number) {
  kiln_argument result{};
  if constexpr (std::is_integral_v<Number>) {
    result.kind = KILN_ARGUMENT_INTEGER;
    result.integer = number;
  } else {
    result.kind = KILN_ARGUMENT_REAL;
    result.real = number;
  }
  return result;
}

class Kernel {
public:
  Kernel(kiln_source source, kiln_device device, const char *name = nullptr)
      : kernel(detail::own(kiln_kernel_destroy, kiln_kernel_load, detail::sized(source), name,
                           device)) {}

  kiln_kernel *get() const { return kernel.get(); }
  const kiln_image *image() const { return kiln_kernel_image(get()); }
  size_t workspaceBytes() const { return kiln_kernel_workspace_bytes(get()); }

  void launch(std::initializer_list<kiln_argument> arguments,
              kiln_launch_options options = {}) const {
    check(kiln_kernel_launch(get(), arguments.begin(), arguments.size(), detail::sized(options)));
  }

private:
  detail::Owned<kiln_kernel> kernel;
};

inline bool hasFnuz(kiln_device device) {
  bool answer = false;
  check(kiln_device_has_fnuz(device, &answer));
  return answer;
}

/// These return JSON.
inline std::string info() { return detail::own(kiln_string_destroy, kiln_info).get(); }
inline std::string cacheList() { return detail::own(kiln_string_destroy, kiln_cache_list).get(); }
inline std::string cachePrune(const char *maxSize = nullptr) {
  return detail::own(kiln_string_destroy, kiln_cache_prune, maxSize).get();
}
inline std::string cacheFp8() { return detail::own(kiln_string_destroy, kiln_cache_fp8).get(); }
inline std::string imageFp8(const kiln_image *image) {
  return detail::own(kiln_string_destroy, kiln_image_fp8, image).get();
}
inline std::string variants(kiln_plan_options options) {
  return detail::own(kiln_string_destroy, kiln_plan_variants, detail::sized(options)).get();
}
inline std::string variants(kiln_append_options options) {
  return detail::own(kiln_string_destroy, kiln_append_plan_variants, detail::sized(options)).get();
}
inline std::string variants(kiln_merge_options options) {
  return detail::own(kiln_string_destroy, kiln_merge_plan_variants, detail::sized(options)).get();
}
inline std::string variants(kiln_index_options options) {
  return detail::own(kiln_string_destroy, kiln_index_plan_variants, detail::sized(options)).get();
}
inline std::string variants(kiln_engine engine) {
  return detail::own(kiln_string_destroy, kiln_engine_variants, detail::sized(engine)).get();
}

inline void warm(kiln_engine engine, kiln_warm_options options = {}) {
  check(kiln_warm(detail::sized(engine), detail::sized(options)));
}

/// For an engine of one kind of layer. `layer.options` is set to `attention`.
inline void warm(kiln_plan_options attention, kiln_layer layer, kiln_engine engine,
                 kiln_warm_options options = {}) {
  layer.options = detail::sized(attention);
  const kiln_layer *only = detail::sized(layer);
  engine.layers = &only;
  engine.layer_count = 1;
  warm(engine, options);
}

inline detail::Owned<kiln_image> addToBundle(const char *folder, const char *variant,
                                             const char *target) {
  return detail::own(kiln_image_destroy, kiln_bundle_add, folder, variant, target);
}

/// `trial` gives its seconds, or nothing if the result is wrong. What it throws is passed on.
inline std::string tune(const std::function<std::optional<double>()> &trial,
                        kiln_tune_options options = {}) {
  struct Context {
    decltype(trial) run;
    std::exception_ptr thrown;
  } context{trial, nullptr};
  options.user = &context;
  options.trial = [](void *user, double *seconds) {
    Context &self = *static_cast<Context *>(user);
    try {
      const std::optional<double> result = self.run();
      *seconds = result.value_or(0);
      return result ? KILN_VERDICT_RIGHT : KILN_VERDICT_WRONG;
    } catch (...) {
      self.thrown = std::current_exception();
      return KILN_VERDICT_STOP;
    }
  };
  try {
    return detail::own(kiln_string_destroy, kiln_tune, detail::sized(options)).get();
  } catch (const Error &) {
    if (context.thrown)
      std::rethrow_exception(context.thrown);
    throw;
  }
}

} // namespace v1
} // namespace kiln
