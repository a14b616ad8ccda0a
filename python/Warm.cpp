// kiln_warm for Python.
#include <deque>

#include <nanobind/stl/vector.h>

#include "python/Request.h"
#include "runtime/Attention/Declarations.h"

namespace kiln {
namespace {

using attention::Option;

/// Removes an entry of a dict, and returns its value or None.
nb::object pop(const nb::dict &given, std::string_view name) {
  return given.attr("pop")(name, nb::none());
}

/// From attention's keywords and a layer's sizes, which it uses up. It points into itself.
class Layer {
public:
  explicit Layer(const nb::dict &given) {
    const auto count = [&](const char *name) {
      const nb::object value = pop(given, name);
      return value.is_none() ? 0 : Argument{name, value}.count();
    };
    layer.heads = count("heads"), layer.kv_heads = count("kv_heads");
    layer.key_layouts = count("key_layouts");
    const int32_t headDim = count("head_dim"), valueDim = count("value_dim");
    const nb::object dtype = pop(given, "dtype"), bias = pop(given, "bias");
    const std::vector announced = popArguments(given);

    const Request request(given);
    values = attention::Values::of(request.options);
    values.head_dim = headDim, values.value_dim = valueDim;
    values.dtype = floatDtype(dtype, "dtype");
    if (!bias.is_none())
      values.bias_dtype = floatDtype(bias, "bias");
    for (const Option *option : announced)
      option->announced.set(values);
    options = values.inC(window);
  }
  Layer(const Layer &) = delete;

  kiln_layer layer{sizeof layer, &options};

private:
  /// Of those that come with each run, it only matters whether they are given.
  static std::vector<const Option *> popArguments(const nb::dict &given) {
    std::vector<const Option *> announced;
    for (const Option &option : attention::kOptions) {
      if (!std::holds_alternative<attention::TensorPlace>(option.place) &&
          !std::holds_alternative<int64_t attention::Arguments::*>(option.place))
        continue;
      if (nb::bool_(pop(given, option.name)) && option.announced.set)
        announced.push_back(&option);
    }
    return announced;
  }

  attention::Values values;
  kiln_window window;
  kiln_plan_options options;
};

/// Returns the path of each kernel's entry. A kernel that the cache could not take has none.
std::vector<std::string> warm(const nb::dict &given, const std::vector<nb::dict> &described,
                              const std::vector<int32_t> &pageSizes) {
  const Call call(given);
  const auto count = [&](const char *name) {
    const auto found = call.find(name);
    return found ? found->count() : 0;
  };
  const auto dtype = [&](const char *name) {
    const auto found = call.find(name);
    return found ? floatDtype(found->value, name) : kiln_dtype{};
  };
  const auto text = [&](const char *name) {
    const auto found = call.find(name);
    return found ? found->text() : nullptr;
  };

  std::deque<Layer> layers;
  std::vector<const kiln_layer *> list;
  for (const nb::dict &each : described)
    list.push_back(&layers.emplace_back(each).layer);
  const kiln_engine engine{.struct_size = sizeof engine,
                           .device = toDevice(count("device")),
                           .layers = list.data(),
                           .layer_count = list.size(),
                           .config = text("config"),
                           .config_name = text("config_name"),
                           .config_dtype = dtype("dtype"),
                           .query_layouts = static_cast<uint32_t>(count("query_layouts")),
                           .key_layouts = static_cast<uint32_t>(count("key_layouts")),
                           .page_sizes = pageSizes.data(),
                           .page_size_count = pageSizes.size(),
                           .kv_dtype = dtype("kv_dtype"),
                           .query_dtype = dtype("query_dtype"),
                           .max_sequences = count("max_sequences"),
                           .max_tokens = count("max_tokens"),
                           .max_keys = count("max_keys"),
                           .batch_invariant = call.flag("batch_invariant"),
                           .sometimes_forbidden =
                               call.flag("unsplit") ? uint32_t{KILN_CHOICE_SPLITS} : 0,
                           .rotaries = static_cast<uint32_t>(count("rotaries")),
                           .angle_dtype = dtype("angle_dtype"),
                           .merges = true,
                           .also = text("also")};

  std::vector<std::string> paths;
  const auto note = [](void *paths, const kiln_image *image, size_t, size_t) {
    if (const char *path = kiln_image_path(image))
      static_cast<std::vector<std::string> *>(paths)->emplace_back(path);
  };
  const kiln_warm_options options{.struct_size = sizeof options,
                                  .bundle = text("bundle"),
                                  .target = text("target"),
                                  .jobs = count("jobs"),
                                  .progress = note,
                                  .user = &paths};
  const nb::gil_scoped_release release;
  check(kiln_warm(&engine, &options));
  return paths;
}

} // namespace

void defineWarm(nb::module_ &module) { module.def("warm", warm); }

} // namespace kiln
