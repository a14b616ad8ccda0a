#include "runtime/Tuning/Neighbours.h"

#include <algorithm>
#include <set>

namespace kiln::tuning {
namespace {

using Json = nlohmann::json;

constexpr int64_t kLeastTile = 16, kLargestTile = 512;

/// Half and double; and for the side of a tile, a few matrix instructions more or fewer.
std::set<int64_t> sizesNear(int64_t size) {
  std::set<int64_t> sizes{size / 2, size * 2};
  if (size <= kLargestTile)
    for (const int64_t step : {16, 32, 64})
      sizes.insert({size - step, size + step});
  std::erase_if(sizes, [](int64_t each) { return each <= 0 || each % kLeastTile != 0; });
  return sizes;
}

/// Those that a dot could read.
std::set<std::string> operandViews(const Image &image) {
  const std::set<std::string_view> dtypes{"f16", "bf16", "e4m3", "e5m2"};
  std::set<std::string> views;
  for (const Kernel &kernel : image.kernels)
    for (const Parameter &parameter : kernel.parameters)
      if (parameter.rank >= 2 && !parameter.written && dtypes.contains(parameter.dtype))
        views.insert(parameter.name);
  return views;
}

class Neighbourhood {
public:
  explicit Neighbourhood(const Choice &centre) : centre(centre) {}

  void varyConstants() {
    for (const auto &constant : centre.constants.items()) {
      if (constant.value().is_boolean()) {
        Choice next = centre;
        next.constants[constant.key()] = !constant.value().get<bool>();
        add(next);
      }
      if (!constant.value().is_number_integer())
        continue;
      for (const int64_t size : sizesNear(constant.value())) {
        Choice next = centre;
        next.constants[constant.key()] = size;
        add(next);
        // These may suit only the old size, and the compiler can choose them.
        next.schedule.erase("rings");
        next.schedule.erase("warpgroups");
        add(next);
      }
    }
  }

  /// Leaves `strided_tickets` alone, which would win on even work and then lose on uneven.
  void varyRoles() {
    for (const char *flag : {"turns", "split_columns"})
      set(flag, !centre.schedule.value(flag, false));
    for (const int count : {1, 2, 3, 4})
      set("warpgroups", count);
    for (const int count : {24, 32, 40, 56})
      set("producer_registers", count);
    for (const int count : {0, 16, 32, 48})
      set("head_start", count);
  }

  void varyView(const std::string &view) {
    Json rings = centre.schedule.value("rings", Json::object());
    for (const int depth : {1, 2, 3, 4}) {
      rings[view] = depth;
      set("rings", rings);
    }
    auto held = centre.schedule.value("in_registers", std::set<std::string>());
    if (!held.insert(view).second)
      held.erase(view);
    set("in_registers", held);
  }

  void varyStages(size_t dots) {
    for (size_t cut = 1; cut <= dots; ++cut) {
      std::vector stages(dots, 1);
      std::fill_n(stages.begin(), cut, 0);
      set("dot_stages", stages);
    }
  }

  std::vector<Choice> found;

private:
  void set(const char *key, const Json &value) {
    Choice next = centre;
    next.schedule[key] = value;
    add(next);
  }

  void add(const Choice &next) {
    if (next != centre && std::ranges::count(found, next) == 0)
      found.push_back(next);
  }

  const Choice &centre;
};

} // namespace

std::vector<Choice> neighbours(const Choice &choice, const Image &image, bool takesSchedule) {
  Neighbourhood around(choice);
  around.varyConstants();
  if (takesSchedule) {
    around.varyRoles();
    for (const std::string &view : operandViews(image))
      around.varyView(view);
    around.varyStages(image.dots.size());
  }
  return std::move(around.found);
}

} // namespace kiln::tuning
