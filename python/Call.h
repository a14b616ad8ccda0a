// The arguments of one call from Python, by name. Each is refused by that if its type is wrong.
#pragma once

#include <algorithm>
#include <array>
#include <forward_list>
#include <memory_resource>
#include <vector>

#include "python/Tensors.h"
#include "runtime/Attention/Run/Name.h"

namespace kiln {

using attention::Name;

struct Argument {
  bool flag() const;
  /// One beyond 64 bits saturates.
  int64_t integer() const;
  /// Saturates at 32 bits. Nothing is longer or more than that, so any greater one means the same.
  int32_t count() const;
  double real() const;
  const char *text() const;

  std::string_view name; ///< A null follows it.
  nb::handle value;
  Name key = Name::of(name);
};

/// A tensor among the arguments of a plan's run.
template <typename Struct>
struct Field {
  Name key;
  const kiln_tensor *Struct::*member;
  int leeway = kExact;
};

/// It keeps what the C API's structs point to. Nearly all calls fit in its own memory.
class Call {
public:
  explicit Call(const nb::dict &given, Screen screen = Screen::None)
      : given(given), screen(screen) {}

  /// Whether a tensor has failed the screen. Nothing after that one is read.
  bool isDeclined() const { return declined; }

  /// For each argument but those that are None.
  void forEach(auto action) const {
    forEachEntry(given, [&](nb::handle name, nb::handle value) {
      action(Argument{textOf(name), value});
      return !declined;
    });
  }

  /// Nothing if it is absent, or None.
  std::optional<Argument> find(const char *name) const;
  bool flag(const char *name) const;
  nb::object operator[](const char *name) const { return given[name]; }

  const kiln_tensor *tensor(const Argument &argument, int leeway = kExact);
  /// The same, for one that was made for this call, and so needs no screen.
  const kiln_tensor *made(std::string_view name, nb::handle value);
  /// What one of those two came from.
  nb::handle objectOf(const kiln_tensor *tensor) const;
  /// A tensor or a number.
  kiln_argument inC(const Argument &argument);

  /// Returns whether one of `fields` has the argument's name.
  template <typename Struct, size_t count>
  bool place(Struct &arguments, const std::array<Field<Struct>, count> &fields,
             const Argument &argument) {
    const auto *field = std::ranges::find(fields, argument.key, &Field<Struct>::key);
    return field != fields.end() && (arguments.*field->member = tensor(argument, field->leeway));
  }

  /// A struct of those that `fields` name. `other` is given each of the rest.
  template <typename Struct, size_t count>
  Struct tensors(const std::array<Field<Struct>, count> &fields, auto other) {
    Struct arguments{.struct_size = sizeof arguments};
    forEach([&](const Argument &argument) {
      if (!place(arguments, fields, argument))
        other(argument);
    });
    return arguments;
  }
  auto tensors(const auto &fields) {
    return tensors(fields, [](const Argument &) {});
  }

private:
  struct Described {
    explicit Described(nb::handle given) : object(nb::borrow(given)) {}

    nb::object object;
    kiln_tensor tensor;
  };

  static std::string_view textOf(nb::handle name);

  const nb::dict &given;
  Screen screen;
  bool declined = false;
  std::array<std::byte, 4096> room;
  std::pmr::monotonic_buffer_resource memory{room.data(), room.size()};
  std::pmr::forward_list<Described> described{&memory};
};

/// Refuses one that is null.
const kiln_tensor &required(const kiln_tensor *tensor, const char *name);

} // namespace kiln
