// What the simulator knows of AMD's GPUs: their intrinsics, and LLVM's own use of global memory.

#include <algorithm>
#include <cmath>

#include "tests/simulator/Gpu/Mfma.h"
#include "tests/simulator/Gpu/Rules.h"

namespace kiln::simulator {
namespace {

Format formatOf(const Block &b, const std::string &name) {
  if (name.ends_with("16"))
    return Format::named(name);
  return Format::named(name == "bf8" ? "e5m2" : "e4m3", b.launch.hasFnuz);
}

/// Past the largest number, the hardware gives NaN or infinity.
Model roundToFp8(Groups groups) {
  return [name = groups.str(1)](Block &b, Operands o) {
    const Format format = formatOf(b, name);
    const auto round = [&](float x) {
      return format.encodeSaturating(
          std::abs(x) > format.decode(format.encodeSaturating(INFINITY)) ? NAN : x);
    };
    auto halves = o.get<std::array<uint16_t, 2>>(3);
    halves[o.get<bool>(4)] = round(o.get<float>(1)) | round(o.get<float>(2)) << 8;
    o.set(0, halves);
  };
}

Model widenFp8(Groups groups) {
  return [name = groups.str(1)](Block &b, Operands o) {
    o.set(0, formatOf(b, name).itemOf(o.at(1), o.get<int>(2)));
  };
}

void exp2Flushed(Block &, Operands o) {
  const float power = std::exp2(o.get<float>(1));
  o.set(0, std::fpclassify(power) == FP_SUBNORMAL ? 0.0F : power);
}

void median(Block &, Operands o) {
  const auto x = o.get<float>(1), y = o.get<float>(2), z = o.get<float>(3);
  o.set(0, std::fmax(std::fmin(x, y), std::fmin(std::fmax(x, y), z)));
}

void ballot(Block &, Lanes lanes) {
  uint64_t bits = 0;
  for (size_t lane = 0; lane < lanes.size(); ++lane)
    bits |= uint64_t{lanes[lane].get<bool>(1)} << lane;
  for (const Operands &lane : lanes)
    lane.set(0, bits);
}

void readFirstLane(Block &, Lanes lanes) {
  for (const Operands &lane : lanes)
    lane.set(0, lanes[0].get(1));
}

void permuteBackwards(Block &, Lanes lanes) {
  for (const Operands &lane : lanes)
    lane.set(0, lanes[lane.get(1) / 4 % lanes.size()].get(2));
}

Model multiply(Groups groups) {
  const std::string aName = groups.str(2), bName = groups[3].matched ? groups.str(3) : aName;
  return [=, depth = number(groups[1])](Block &block, Lanes lanes) {
    if (lanes[0].get(4) != 0 || lanes[0].get(5) != 0 || lanes[0].get(6) != 0)
      fault("there is no model for broadcasts between lanes");
    const Format aFormat = formatOf(block, aName), bFormat = formatOf(block, bName);
    std::array<std::array<float, 32>, mfma::kSide> a{}, b{};
    for (int i = 0; i < mfma::kSide; ++i)
      for (int k = 0; k < depth; ++k) {
        const auto [lane, item] = mfma::factorAt(i, k, depth);
        a[i][k] = aFormat.itemOf(lanes[lane].at(1), item);
        b[i][k] = bFormat.itemOf(lanes[lane].at(2), item);
      }
    for (int i = 0; i < mfma::kSide; ++i)
      for (int j = 0; j < mfma::kSide; ++j) {
        const auto [lane, item] = mfma::sumAt(i, j);
        static_cast<float *>(lanes[lane].at(0))[item] =
            dot(a[i], b[j], lanes[lane].get<std::array<float, 4>>(3)[item]);
      }
  };
}

Model loadGlobal(Groups groups) {
  return [bytes = number(groups[1])](Block &b, Operands o) {
    std::memcpy(o.at(0), b.global.at(o.get<uint64_t>(1), bytes, bytes), bytes);
  };
}

Model storeGlobal(Groups groups) {
  return [bytes = number(groups[1])](Block &b, Operands o) {
    std::memcpy(b.global.at(o.get<uint64_t>(1), bytes, bytes), o.at(0), bytes);
  };
}

template <typename T>
Model atomically(auto combine) {
  return LaneModel([=](Block &b, Operands o) {
    auto &held = *reinterpret_cast<T *>(b.global.at(o.get<uint64_t>(1), sizeof(T), sizeof(T)));
    o.set(0, held);
    held = combine(held, o.get<T>(2));
  });
}

} // namespace

const std::vector<Rule> &amdgcnRules() {
  static const std::vector<Rule> table{
      {"llvm.amdgcn.workitem.id.x", [](Block &b, Operands o) { o.set(0, b.threads.current()); }},
      {"llvm.amdgcn.workgroup.id.x", [](Block &b, Operands o) { o.set(0, b.index); }},
      {"llvm.amdgcn.implicitarg.ptr", [](Block &b, Operands o) { o.set(0, &b.launch.blocks); }},

      {"llvm.amdgcn.exp2.f32", exp2Flushed},
      {"llvm.amdgcn.rcp.f32", [](Block &, Operands o) { o.set(0, 1 / o.get<float>(1)); }},
      {"llvm.amdgcn.fmed3.f32", median},
      {"llvm.amdgcn.cvt.pk.(fp8|bf8).f32", roundToFp8},
      {"llvm.amdgcn.cvt.f32.(fp8|bf8)", widenFp8},
      {"llvm.amdgcn.mfma.f32.16x16x(16|32)[.]?(b?f16|fp8|bf8)(?:.1k|.(fp8|bf8))?", multiply},

      {"llvm.amdgcn.ballot.i64", ballot},
      {"llvm.amdgcn.readfirstlane.i32", readFirstLane},
      {"llvm.amdgcn.ds.bpermute", permuteBackwards},
      // The barrier counts waves, where NVIDIA's counts 32 threads for each.
      {"llvm.amdgcn.s.barrier",
       [](Block &b, Lanes) { b.namedBarriers.sync(0, b.threads.warps() * kWarpThreads); }},

      {R"(load (\d+) bytes in addrspace\(1\))", loadGlobal},
      {R"(store (\d+) bytes in addrspace\(1\))", storeGlobal},
      {R"(add 4 bytes in addrspace\(1\))", atomically<uint32_t>(std::plus())},
      {R"(or 8 bytes in addrspace\(1\))", atomically<uint64_t>(std::bit_or())},
      {R"(fadd 4 bytes in addrspace\(1\))", atomically<float>(std::plus())},
      {R"(max 4 bytes in addrspace\(1\))", atomically<int32_t>(std::ranges::max)},
      {R"(umin 4 bytes in addrspace\(1\))", atomically<uint32_t>(std::ranges::min)},
  };
  return table;
}

} // namespace kiln::simulator
