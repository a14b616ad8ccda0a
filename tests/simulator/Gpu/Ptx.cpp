// The PTX instructions that the simulator knows, and what each does.

#include <algorithm>
#include <cmath>

#include "tests/simulator/Gpu/Rules.h"

namespace kiln::simulator {
namespace {

void nothing(Block &, Operands) {}
void onlyConverge(Block &, Lanes) {}

//===- Arithmetic ---------------------------------------------------------------------------===//

float flushed(float x) { return std::fpclassify(x) == FP_SUBNORMAL ? std::copysign(0.0F, x) : x; }

void exp2Flushed(Block &, Operands o) { o.set(0, flushed(std::exp2(o.get<float>(1)))); }
void log2(Block &, Operands o) { o.set(0, std::log2(o.get<float>(1))); }
void divide(Block &, Operands o) { o.set(0, o.get<float>(1) / o.get<float>(2)); }

Model roundToFp8(Groups groups) {
  return [format = Format::named(groups.str(1))](Block &, Operands o) {
    o.set(0,
          format.encodeSaturating(o.get<float>(1)) << 8 | format.encodeSaturating(o.get<float>(2)));
  };
}

Model widenFp8(Groups groups) {
  return [format = Format::named(groups.str(1))](Block &, Operands o) {
    const auto [low, high] = o.get<std::array<uint8_t, 2>>(1);
    o.set(0, std::array{static_cast<_Float16>(format.decode(low)),
                        static_cast<_Float16>(format.decode(high))});
  };
}

void roundToInteger(Block &, Operands o) {
  const double x = std::nearbyint(o.get<float>(1));
  o.set(0, std::isnan(x) ? 0 : static_cast<int32_t>(std::clamp<double>(x, INT32_MIN, INT32_MAX)));
}

void packBytes(Block &, Operands o) {
  const auto byte = [&](int index) -> uint32_t { return std::clamp(o.get<int>(index), 0, 255); };
  o.set(0, o.get(3) << 16 | byte(1) << 8 | byte(2));
}

void pickBytes(Block &, Operands o) {
  const auto bytes = std::bit_cast<std::array<uint8_t, 8>>(std::array{o.get(1), o.get(2)});
  std::array<uint8_t, 4> picked{};
  for (int index = 0; index < 4; ++index)
    picked[index] = bytes.at(o.get(3) >> 4 * index & 0xF);
  o.set(0, picked);
}

//===- Within a warp ------------------------------------------------------------------------===//

void checkWholeWarp(Lanes lanes, int maskIndex) {
  for (const Operands &lane : lanes)
    if (lane.get(maskIndex) != ~0U)
      fault("there is no model for member mask {:#x}", lane.get(maskIndex));
}

void syncWarp(Block &, Lanes lanes) { checkWholeWarp(lanes, 0); }

void elect(Block &, Lanes lanes) {
  constexpr int kLeader = 13; // PTX promises only that it is the same lane every time.
  checkWholeWarp(lanes, 2);
  for (int lane = 0; lane < kWarpThreads; ++lane) {
    lanes[lane].set(0, kLeader);
    lanes[lane].set(1, lane == kLeader);
  }
}

void voteAny(Block &, Lanes lanes) {
  checkWholeWarp(lanes, 1);
  const bool any = std::ranges::any_of(lanes, [](Operands lane) { return lane.get<bool>(2); });
  for (const Operands &lane : lanes)
    lane.set(0, any);
}

Model shuffle(Groups groups) {
  return [butterfly = groups[1] == "bfly"](Block &, Lanes lanes) {
    checkWholeWarp(lanes, 1);
    for (int lane = 0; lane < kWarpThreads; ++lane) {
      if (lanes[lane].get(4) != kWarpThreads - 1)
        fault("there is no model for a shuffle within segments");
      const uint32_t source = ((butterfly ? lane : 0) ^ lanes[lane].get(3)) % kWarpThreads;
      lanes[lane].set(0, lanes[source].get(2));
    }
  };
}

//===- Memory -------------------------------------------------------------------------------===//

/// Four matrices of 8 x 8. Lane 8 * i + r gives the address of row r of matrix i, and register i of
/// lanes 4 * r to 4 * r + 3 gives that row.
void storeMatrices(Block &b, Lanes lanes) {
  for (int lane = 0; lane < kWarpThreads; ++lane) {
    std::array<uint32_t, 4> row{};
    for (int pair = 0; pair < 4; ++pair)
      row[pair] = lanes[lane % 8 * 4 + pair].get(1 + lane / 8);
    b.shared.store(lanes[lane].get(0), row.data(), sizeof(row),
                   b.threads.warp() * kWarpThreads + lane);
  }
}

/// Addressed the same way. Transposed, register i of lane 4 * c + t gets rows 2t and 2t + 1 of
/// column c.
Model loadMatrices(Groups groups) {
  return [transposed = groups[1].matched](Block &b, Lanes lanes) {
    std::array<std::array<uint16_t, 8>, kWarpThreads> rows{};
    for (int lane = 0; lane < kWarpThreads; ++lane)
      b.shared.load(lanes[lane].get(4), rows[lane].data(), sizeof(rows[lane]));
    for (int lane = 0; lane < kWarpThreads; ++lane)
      for (int matrix = 0; matrix < 4; ++matrix) {
        const auto at = [&](int along) {
          return transposed ? rows[8 * matrix + along][lane / 4]
                            : rows[8 * matrix + lane / 4][along];
        };
        lanes[lane].set(matrix, std::array{at(lane % 4 * 2), at(lane % 4 * 2 + 1)});
      }
  };
}

Model loadGlobal(Groups groups) {
  return [bytes = number(groups[1]) / 8](Block &b, Operands o) {
    o.set(0, uint64_t{0});
    std::memcpy(o.at(0), b.global.at(o.get<uint64_t>(1), bytes, bytes), bytes);
  };
}

Model storeGlobal(Groups groups) {
  return [bytes = number(groups[1]) / 8](Block &b, Operands o) {
    std::memcpy(b.global.at(o.get<uint64_t>(0), bytes, bytes), o.at(1), bytes);
  };
}

template <typename T>
T &globalAt(Block &b, Operands o, int index) {
  return *reinterpret_cast<T *>(b.global.at(o.get<uint64_t>(index), sizeof(T), sizeof(T)));
}

void addFloat(Block &b, Operands o) {
  auto &sum = globalAt<float>(b, o, 0);
  sum = flushed(flushed(sum) + flushed(o.get<float>(1)));
}

void addInteger(Block &b, Operands o) { globalAt<uint32_t>(b, o, 0) += o.get(1); }

void keepHigher(Block &b, Operands o) {
  auto &held = globalAt<int32_t>(b, o, 0);
  held = std::max(held, o.get<int32_t>(1));
}

void keepLower(Block &b, Operands o) {
  auto &held = globalAt<uint32_t>(b, o, 0);
  held = std::min(held, o.get(1));
}

void increment(Block &b, Operands o) { o.set(0, globalAt<uint32_t>(b, o, 1)++); }

void loadSharedChunk(Block &b, Operands o) {
  std::array<uint32_t, 4> words{};
  b.shared.load(o.get(4), words.data(), sizeof(words));
  for (int index = 0; index < 4; ++index)
    o.set(index, words[index]);
}

void storeSharedChunk(Block &b, Operands o) {
  const std::array words{o.get(1), o.get(2), o.get(3), o.get(4)};
  b.shared.store(o.get(0), words.data(), sizeof(words), b.threads.current());
}

void loadGlobalChunk(Block &b, Operands o) {
  std::array<uint32_t, 4> words{};
  std::memcpy(words.data(), b.global.at(o.get<uint64_t>(4), kGrainBytes, kGrainBytes), kGrainBytes);
  for (int index = 0; index < 4; ++index)
    o.set(index, words[index]);
}

void storeGlobalChunk(Block &b, Operands o) {
  const std::array words{o.get(1), o.get(2), o.get(3), o.get(4)};
  std::memcpy(b.global.at(o.get<uint64_t>(0), kGrainBytes, kGrainBytes), words.data(), kGrainBytes);
}

//===- Asynchronous work --------------------------------------------------------------------===//

/// The last operand is how many bytes to read, or if it is a predicate, whether to read none.
Model copyChunk(Groups groups) {
  return [size = number(groups[1]), isPredicate = groups[2] == "?"](Block &b, Operands o) {
    const uint32_t valid = isPredicate ? (o.get<bool>(2) ? 0 : size) : o.get(2);
    b.chunkLoads.start(o.get(0), o.get<uint64_t>(1), size, valid);
  };
}

Model loadTensor(Groups groups) {
  return [rank = number(groups[1])](Block &b, Operands o) {
    const Operands extras = o.from(3 + rank); // A mask, a hint, whether each is used, a CTA group.
    if (extras.get<bool>(2) || extras.get(4) != 0)
      fault("there is no model for clusters");
    b.tma.startLoad(Box(o.get<const void *>(2), rank, o.from(3), o.get(0)), o.get(1));
  };
}

Model storeTensor(Groups groups) {
  const bool adds = groups[1].matched;
  if (adds != groups[3].matched)
    fault("`{}` is malformed", groups.str());
  return [adds, rank = number(groups[2])](Block &b, Operands o) {
    b.tma.startStore(Box(o.get<const void *>(0), rank, o.from(1), o.get(1 + rank)), adds);
  };
}

Model multiply(Groups groups) {
  const WgmmaForm form{.columns = number(groups[1]),
                       .depth = number(groups[2]),
                       .a = Format::named(groups.str(3)),
                       .b = Format::named(groups.str(4)),
                       .accumulates = groups[7] == "1",
                       .aInRegisters = groups[6] != "$",
                       .aTransposed = groups[8] == "1",
                       .bTransposed = groups[9] == "1"};
  const bool suitsTypes = form.depth == 32
                              ? form.a.bytes() == 1 && form.b.bytes() == 1 && !groups[9].matched
                              : form.a.bytes() == 2 && groups[3] == groups[4] &&
                                    groups[9].matched && form.aInRegisters != groups[8].matched;
  if (form.columns % 8 != 0 || form.columns > 256 || number(groups[5]) != form.columns / 2 ||
      !suitsTypes)
    fault("`{}` is malformed", groups.str());
  return [form](Block &b, Lanes lanes) { b.tensorCore().issue(form, lanes); };
}

/// With g = lane / 4 and t = lane % 4, and depth counted in words:
///
///     A    word i is row g + 8 (i % 2), at depth t + 4 (i / 2)
///     B    word i is column g, at depth t + 4i
///     C    number i is row g + 8 (i / 2), column 2t + i % 2
Model multiplyInWarp(Groups groups) {
  constexpr int kA = 4, kB = 8, kC = 10;
  const Format a = Format::named(groups.str(groups[1].matched ? 1 : 2));
  const Format b = Format::named(groups.str(groups[1].matched ? 1 : 3));
  return [=](Block &, Lanes lanes) {
    const int inWord = 4 / a.bytes();
    std::array<std::array<float, 32>, 16> left{}, right{};
    for (int lane = 0; lane < kWarpThreads; ++lane)
      for (int i = 0; i < 4; ++i)
        for (int item = 0; item < inWord; ++item) {
          const int g = lane / 4, t = lane % 4;
          left[g + 8 * (i % 2)][(t + 4 * (i / 2)) * inWord + item] =
              a.itemOf(lanes[lane].at(kA + i), item);
          if (i < 2)
            right[g][(t + 4 * i) * inWord + item] = b.itemOf(lanes[lane].at(kB + i), item);
        }
    for (int lane = 0; lane < kWarpThreads; ++lane)
      for (int i = 0; i < 4; ++i)
        lanes[lane].set(i, dot(left[lane / 4 + 8 * (i / 2)], right[lane % 4 * 2 + i % 2],
                               lanes[lane].get<float>(kC + i)));
  };
}

Model pin(Groups groups) {
  return [count = number(groups[1])](Block &b, Operands o) {
    for (int index = 0; index < count; ++index)
      o.set(index, b.tensorCore().redeem(o.get(index), b.threads.current() % kWarpThreads));
  };
}

} // namespace

const std::vector<Rule> &ptxRules() {
  static const std::vector<Rule> table{
      {R"(llvm.nvvm.read.ptx.sreg.tid.x|mov.u32 \$, %tid.x;)",
       [](Block &b, Operands o) { o.set(0, b.threads.current()); }},
      {R"(mov.u32 \$, %laneid;)",
       [](Block &b, Operands o) { o.set(0, b.threads.current() % kWarpThreads); }},
      {"llvm.nvvm.read.ptx.sreg.ctaid.x", [](Block &b, Operands o) { o.set(0, b.index); }},
      {"llvm.nvvm.read.ptx.sreg.nctaid.x", [](Block &b, Operands o) { o.set(0, b.launch.blocks); }},

      {"llvm.nvvm.ex2.approx.ftz.f32", exp2Flushed},
      {"llvm.nvvm.lg2.approx.f", log2},
      {"llvm.nvvm.div.full", divide},
      {R"(cvt.rn.satfinite.(e4m3|e5m2)x2.f32 \$, \$, \$;)", roundToFp8},
      {R"(cvt.rn.f16x2.(e4m3|e5m2)x2 \$, \$;)", widenFp8},
      {R"(cvt.rni.s32.f32 \$, \$;)", roundToInteger},
      {R"(cvt.pack.sat.u8.s32.b32 \$, \$, \$, \$;)", packBytes},
      {R"(prmt.b32 \$, \$, \$, \$;)", pickBytes},

      {"llvm.nvvm.bar.warp.sync", syncWarp},
      {"llvm.nvvm.elect.sync", elect},
      {"llvm.nvvm.vote.any.sync", voteAny},
      {"llvm.nvvm.shfl.sync.(bfly|idx).[fi]32", shuffle},

      {"llvm.nvvm.stmatrix.sync.aligned.m8n8.x4.b16.p3", storeMatrices},
      {R"(ldmatrix.sync.aligned.m8n8.x4(.trans)?.shared.b16 \{4\}, \[\$\];)", loadMatrices},
      {R"(ld.global.u(8|16|32|64) \$, \[\$\];)", loadGlobal},
      {R"(ld.global.v4.u32 \{4\}, \[\$\];)", loadGlobalChunk},
      {R"(st.global.u(8|16|32|64) \[\$\], \$;)", storeGlobal},
      {R"(red.global.add.f32 \[\$\], \$;)", addFloat},
      {R"(red.global.add.s32 \[\$\], \$;)", addInteger},
      {R"(red.global.max.s32 \[\$\], \$;)", keepHigher},
      {R"(red.global.min.u32 \[\$\], \$;)", keepLower},
      {R"(atom.global.add.u32 \$, \[\$\], 1;)", increment},
      {R"(ld.shared.v4.u32 \{4\}, \[\$\];)", loadSharedChunk},
      {R"(st.shared.v4.u32 \[\$\], \{4\};)", storeSharedChunk},
      {R"(st.global.v4.u32 \[\$\], \{4\};)", storeGlobalChunk},
      {R"(cp.async.(?:cg|ca).shared.global(?:.L2::\w+)* \[\$\], \[\$\], (4|16), (\$|\?)(?:, \$)?;)",
       copyChunk},
      {R"(cp.async.mbarrier.arrive.shared::cta.b64 \[\$\];)",
       [](Block &b, Operands o) { b.chunkLoads.hold(b.mbarriers.at(o.get(0))); }},
      {"cp.async.wait_all;", [](Block &b, Operands) { b.chunkLoads.await(); }},

      {"llvm.nvvm.barrier.cta.sync.aligned.all",
       [](Block &b, Lanes l) { b.namedBarriers.sync(l[0].get(0), b.threads.count()); }},
      {"llvm.nvvm.barrier.cta.sync.aligned.count",
       [](Block &b, Lanes l) { b.namedBarriers.sync(l[0].get(0), l[0].get(1)); }},
      {R"(bar.arrive \$, \$;)",
       [](Block &b, Lanes l) { b.namedBarriers.arrive(l[0].get(0), l[0].get(1)); }},
      {"llvm.nvvm.setmaxnreg.dec.sync.aligned.u32",
       [](Block &b, Lanes l) { b.registers.decrease(l[0].get<int>(0)); }},
      {"llvm.nvvm.setmaxnreg.inc.sync.aligned.u32",
       [](Block &b, Lanes l) { b.registers.increase(l[0].get<int>(0)); }},

      {R"(mbarrier.init.shared.b64 \[\$\], \$;)",
       [](Block &b, Operands o) { b.mbarriers.initialize(o.get(0), o.get<int>(1)); }},
      {"llvm.nvvm.fence.mbarrier_init.release.cluster", nothing},
      {R"(mbarrier.arrive.shared::cta.b64 _, \[\$\];)",
       [](Block &b, Operands o) { b.mbarriers.at(o.get(0)).arrive(); }},
      {"llvm.nvvm.mbarrier.arrive.expect.tx.scope.cta.space.cta",
       [](Block &b, Operands o) { b.mbarriers.at(o.get(1)).arrive(o.get<int>(2)); }},
      {R"(\{ .reg .pred (\w+); (\w+): mbarrier.try_wait.parity.shared::cta.b64 \1, \[\$\], \$; )"
       R"(@!\1 bra \2; \})",
       [](Block &b, Operands o) { b.mbarriers.at(o.get(0)).wait(o.get(1)); }},

      {"llvm.nvvm.fence.proxy.async.shared_cta",
       [](Block &b, Operands) { b.shared.fenceProxy(b.threads.current()); }},
      {"llvm.nvvm.fence.proxy.async.global", nothing},
      {"llvm.nvvm.griddepcontrol.(wait|launch.dependents)", nothing},
      {R"(createpolicy.fractional.L2::evict_first.b64 \$;)",
       [](Block &, Operands o) { o.set(0, uint64_t{0}); }},
      {"llvm.nvvm.(prefetch.tensormap.p0|cp.async.bulk.tensor.prefetch.tile.[1-5]d)",
       [](Block &, Operands o) { TensorMap::decode(o.get<const void *>(0)); }},
      {"llvm.nvvm.cp.async.bulk.tensor.g2s.tile.([1-5])d", loadTensor},
      {R"(cp(.reduce)?.async.bulk.tensor.([1-5])d.global.shared::cta(.add)?.bulk_group )"
       R"(\[\$, \{\2\}\], \[\$\];)",
       storeTensor},
      {"llvm.nvvm.cp.async.bulk.commit.group", [](Block &b, Operands) { b.tma.commitStores(); }},
      {"llvm.nvvm.cp.async.bulk.wait.group.read",
       [](Block &b, Operands o) { b.tma.awaitStoreReads(o.get(0)); }},
      {"llvm.nvvm.cp.async.bulk.wait.group",
       [](Block &b, Operands o) { b.tma.awaitStores(o.get(0)); }},

      {"llvm.nvvm.wgmma.fence.sync.aligned", onlyConverge},
      {R"(wgmma.mma_async.sync.aligned.m64n(\d+)k(16|32).f32.(b?f16|e4m3|e5m2).(b?f16|e4m3|e5m2) )"
       R"(\{(\d+)\}, (\$|\{4\}), \$, ([01]), 1, 1(?:(?:, ([01]))?, ([01]))?;)",
       multiply},
      {"llvm.nvvm.wgmma.commit_group.sync.aligned",
       [](Block &b, Lanes) { b.tensorCore().commit(); }},
      {"llvm.nvvm.wgmma.wait_group.sync.aligned",
       [](Block &b, Lanes l) { b.tensorCore().wait(l[0].get<uint64_t>(0)); }},
      {R"(pin (\d+))", pin},
      {R"(mma.sync.aligned.m16n8(?:k16.row.col.f32.(b?f16).\1|k32.row.col.f32.(e4m3|e5m2).(e4m3|e5m2)))"
       R"(.f32 \{4\}, \{4\}, \{2\}, \{4\};)",
       multiplyInWarp},
  };
  return table;
}

} // namespace kiln::simulator
