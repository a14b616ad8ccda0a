#include "compiler/Transforms/Derivations.h"
#include "compiler/Transforms/Passes.h"

using namespace mlir;
using namespace kiln::pipe;

namespace kiln {

#define GEN_PASS_DEF_STREAMSCALARS
#include "compiler/Transforms/Passes.h.inc"

namespace {

/// Workers wait for each ring by itself, while their own loads would all be in flight together.
constexpr size_t kMostRings = 2;

/// Whether `scalar` may decide where or when something is loaded or poured. Other roles then need
/// it.
bool steersLoads(Value scalar) {
  return reaches(scalar, holds<tile::LoadOp, FetchOp, tile::AddInOrderOp>);
}

bool canStream(tile::LoadOp load) {
  return load.getType().isF32() && !load.use_empty() && !steersLoads(load);
}

void stream(tile::LoadOp load, func::FuncOp kernel) {
  auto b = ImplicitLocOpBuilder::atBlockBegin(load.getLoc(), &kernel.front());
  auto vector = RankedTensorType::get(1, load.getType());
  Value ring = RingOp::create(b, vector, scheduledDepth(load));

  b.setInsertionPoint(load);
  auto access = tile::Access::of(load);
  const auto last = static_cast<int32_t>(access.indices.size() - 1);
  access.axes = last;
  Value slot = access.create<FetchOp>(b, b.getType<SlotType>(vector), ring, /*bulk=*/false);
  supplant(load, PeekOp::create(b, load.getType(), slot));
}

struct StreamScalars : impl::StreamScalarsBase<StreamScalars> {
  void runOnOperation() override {
    for (auto loop : collect<scf::ForOp>(getOperation())) {
      auto loads = llvm::filter_to_vector(loop.getOps<tile::LoadOp>(), canStream);
      if (!loop.getOps<MmaOp>().empty() && loads.size() <= kMostRings)
        for (tile::LoadOp load : loads)
          stream(load, getOperation());
    }
  }
};

} // namespace
} // namespace kiln
