#pragma once

#include <algorithm>
#include <map>
#include <memory>
#include <string>

namespace kiln {

/// Values by name, of which it keeps those in use and the most recent of the rest. Not thread-safe.
template <typename T, typename Name = std::string, size_t kCapacity = 1024>
class Recent {
public:
  /// Makes the value if there is none. It counts as in use while the result lives.
  std::shared_ptr<T> operator[](const Name &name) {
    auto &[value, lastUse] = items[name];
    lastUse = ++clock;
    std::shared_ptr<T> result = value ? value : value = std::make_shared<T>();
    while (items.size() > kCapacity) {
      const auto idlest = std::ranges::min_element(items, {}, [](const auto &item) {
        return std::pair(item.second.value.use_count() > 1, item.second.lastUse);
      });
      if (idlest->second.value.use_count() > 1)
        break;
      items.erase(idlest);
    }
    return result;
  }

private:
  struct Item {
    std::shared_ptr<T> value;
    uint64_t lastUse = 0;
  };

  std::map<Name, Item> items;
  uint64_t clock = 0;
};

} // namespace kiln
