// What stands between the caller's tensors and the kernels of a backward pass in fp8.
//
// Before them, a wide out_gradient is quantised. Under `precision` the inputs are too, unless
// forward kept its copies, and the lse and the keys' centres are brought to match them. After them,
// the gradients of q and k are rotated back.
#pragma once

#include "runtime/Attention/Plans/Gradients.h"
#include "runtime/Attention/Plans/Narrower.h"

namespace kiln::attention {

class Converter {
public:
  /// Each part is there only if it is needed.
  struct Room {
    std::optional<Narrowed> narrowed;
    Tensor incoming, lse, centres;
    Descale incomingDescale;
    std::array<Tensor, 2> rotated; ///< The gradients of q and k.
  };

  static std::vector<Module> modules(const BackwardConfiguration &configuration);
  static Module centresModule(int headWidth);

  Converter(const BackwardConfiguration &configuration, Loader &loader);

  Room provide(Operands &operands, const Options &options, const Shape &shape,
               const Arguments &arguments, Workspace &workspace) const;

  /// `converted` gets what the kernels take in place of those in `given`, its outer operands.
  void addBefore(Launches &launches, const Operands &given, Operands &converted,
                 const Options &options, const Shape &shape, const Room &room) const;
  void addAfter(Launches &launches, const Operands &given, const Room &room) const;

private:
  std::optional<Narrower> narrower;
  std::optional<Step> quantizeIncoming, rotateCentres;
  std::array<std::optional<Step>, 2> rotateBack;
};

} // namespace kiln::attention
