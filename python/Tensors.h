// PyTorch's tensors and streams, as the C API takes them.
//
// They come through DLPack's table of exchange functions, which takes tens of nanoseconds a tensor,
// is the same in every PyTorch from 2.10, and needs none to build against.
#pragma once

#include <string_view>

#include "python/DLPack.h"
#include "python/Native.h"

namespace kiln {

/// What an argument may be given as, beside what the C API takes.
enum Leeway : uint8_t {
  kExact = 0,
  kAnyStride = 1, ///< Its last stride is made 1, by a copy.
  kAnyFloat = 2,  ///< It is made float32.
  kUnsigned = 4,  ///< uint8 is read as int8.
  kStored = 8,    ///< Bytes are read as the fp8 that the call's kv_dtype names.
  kHalves = 16,   ///< But a float of 16 bits stays as it is.
};

/// Which tensors a call takes. A plain one is just the numbers at its address, with no subclass, no
/// lazy negation and, while gradients are on, no autograd.
enum class Screen : uint8_t { None, Plain, PlainUnderAutograd };

inline Screen plainOnly(bool isGradEnabled) {
  return isGradEnabled ? Screen::PlainUnderAutograd : Screen::Plain;
}

/// Returns whether `tensor` passes the screen. It refuses what the C API has no words for, and the
/// C API checks the rest. If it has to convert `tensor`, it leaves the copy there.
bool describe(kiln_tensor &described, nb::object &tensor, std::string_view name, int leeway,
              Screen screen = Screen::None);

/// `torch.empty_like`.
nb::object emptyLike(nb::handle tensor);

bool isTensor(nb::handle value);

/// Of a `torch.dtype`.
kiln_dtype floatDtype(nb::handle dtype, std::string_view name);

/// The same, for one that must be the device's own e4m3 or e5m2.
kiln_dtype fp8Dtype(nb::handle dtype, std::string_view name, kiln_device device);

/// The current stream of a device, and a workspace there that lasts as long as this does.
/// PyTorch's allocator keeps that apart from other streams' and graphs' workspaces.
class Launch {
public:
  Launch(kiln_device device, size_t workspaceBytes);

  /// Calls a plan's or kernel's function, which takes launch options last.
  void run(auto function, auto... arguments) const {
    const nb::gil_scoped_release release;
    check(function(arguments..., &options));
  }

private:
  Owned<dlpack::Managed> workspace{nullptr, [](dlpack::Managed *held) { held->release(held); }};
  kiln_launch_options options{.struct_size = sizeof options};
};

} // namespace kiln
