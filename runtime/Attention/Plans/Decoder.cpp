#include "runtime/Attention/Plans/Decoder.h"

#include "runtime/Attention/Plans/Prefixes.h"

namespace kiln::attention {
namespace {

/// One in so many tickets is kept for looking at the metadata, which then delays no other.
constexpr int kTicketsToAChecker = 32;
/// The CPU's threads start apart, and smaller shares make up for that.
constexpr int kTicketsToAThread = 4;
/// Where a token's heads lie together, each head's rows are on as many pages of memory. In shares
/// of about so many keys, the next head finds those pages still mapped. Their pieces need room.
constexpr int64_t kKeysToACpuShare = 256, kMostCpuTickets = 1024, kCpuPieceBytes = 8 << 20;
/// Shares are left idle to save a merge, while that adds fewer steps than this to the others.
constexpr int kMergeSteps = 12;

bool hasQv(const nlohmann::json &constants) { return constants.value("qv", "None") != "None"; }

int64_t ticketsAtATime(const Step &decode, kiln_device device) {
  const int64_t each = device.type == KILN_DEVICE_CPU ? kTicketsToAThread : decode.residents();
  return openDevice(device).workers() * each;
}

} // namespace

std::span<const int> Decoder::heightsFor(Form form, bool isForCpu) {
  static constexpr std::array kHeights{1, 4, 8, 16};
  const int width = std::max(form.headWidth, form.valueWidth);
  // In MLA a warp wins only where attention_forward would widen the cache through shared memory.
  if (form.hasQv ? !form.widens || form.headWidth != 64 || form.valueWidth != 512 : width > 256)
    return {};
  // Two warps can share rows that are too many for one. Each would widen an fp8 cache by itself.
  const bool takesAll = width <= 128 || form.hasQv || form.isHalf;
  return std::span(kHeights).first(takesAll ? 4 : 3).subspan(isForCpu ? 0 : 2);
}

std::span<const int> Decoder::heightsFor(const nlohmann::json &constants, bool isForCpu) {
  const auto isHalf = [&](const char *name) {
    return constants.at(name) == "f16" || constants.at(name) == "bf16";
  };
  const bool widens = constants.value("k_descale", "") == "PerHead" && isHalf("T");
  return heightsFor(Form{constants.at("HEAD_DIM"), constants.at("VALUE_DIM"), hasQv(constants),
                         isHalf("KV_T"), widens},
                    isForCpu);
}

std::vector<Module> Decoder::modules(const Module &forward, int rows, bool sharesPrefixes,
                                     bool isForCpu) {
  Module decode{"attention_decode", forward.constants, forward.sources};
  for (const char *name : {"FEW_ROWS", "FOLD_HEADS", "EXACT_WEIGHTS", "splits", "key_blocks"})
    decode.constants.erase(name);
  decode.constants["ROWS"] = heightOnGpu(rows);
  if (isForCpu)
    decode.constants["BLOCK_Q"] = rows;
  if (!sharesPrefixes)
    return {decode};
  decode.constants["prefixes"] = "Prefixes";
  const auto [find, attend] = Prefixes::modules(decode.constants);
  return {decode, find, attend};
}

std::vector<Module> Decoder::standIns(const Module &forward, bool isForCpu) {
  const nlohmann::json &constants = forward.constants;
  const bool isF32 = constants.at("T") == "f32";
  std::vector<Module> all;
  if (constants.value("splits", "Whole") == "Whole" || !constants.value("FEW_ROWS", false) ||
      constants.value("INVARIANT", false) || constants.value("STRIDED", false) ||
      (isF32 && !isForCpu))
    return all;
  for (const int rows : heightsFor(constants, isForCpu))
    for (const bool shares :
         {false, !isF32 && !hasQv(constants) && constants.value("PAGE_SIZE", 0) > 0})
      std::ranges::copy(modules(forward, rows, shares, isForCpu), std::back_inserter(all));
  return all;
}

Decoder::Decoder(const Step &decode, kiln_device device)
    : atATime(ticketsAtATime(decode, device)), most(atATime),
      lanesToAHead(decode.valueParts() * decode.constant("ABREAST")), crew(decode.constant("CREW")),
      blockQ(decode.constant("BLOCK_Q")), blockK(decode.constant("BLOCK_K")),
      fixedCost(decode.constant("FIXED_COST")), width(decode.constant("BLOCK_V")) {
  if (device.type == KILN_DEVICE_CPU)
    most = std::max(most, std::min(kMostCpuTickets, kCpuPieceBytes / (2 * blockQ * width * 4)));
}

Decoder::Room Decoder::carve(Workspace &workspace) const {
  const Axis rows{"rows", 2 * most * blockQ};
  return {workspace.carve(KILN_DTYPE_I64, {{"tickets", most}}),
          workspace.carve(KILN_DTYPE_F32, {rows, {"width", width}}),
          workspace.carve(KILN_DTYPE_F32, {rows, {"summaries", 2}})};
}

void Decoder::pass(Operands &operands, const Options &options, const Shape &shape,
                   const Room &room) const {
  const int64_t heads = std::max<int64_t>(shape.kvHeads.extent, 1), lanes = heads * lanesToAHead;
  const int64_t rows =
      shape.querySlabs.extent * shape.queries.extent * (shape.heads.extent / heads);
  const int64_t blocks = rows / blockQ + shape.batch.extent + 2;
  if (blocks > kCountLimit / (divideUp(shape.scoreKeys.extent, blockK) + fixedCost + 1))
    refuse("q: {} sequences with room for {} keys each are too many; split the batch",
           shape.batch.extent, shape.scoreKeys.extent);

  const int64_t keys = shape.batch.extent * shape.scoreKeys.extent;
  const int64_t tickets =
      std::clamp(std::min(keys / kKeysToACpuShare, most) * lanes, atATime, most);
  const int64_t shares = std::max<int64_t>((tickets - tickets / kTicketsToAChecker) / lanes, 1);
  operands.pass("most_shares", shares);
  operands.pass("checkers", std::max<int64_t>(tickets - shares * lanes, 1));
  const int64_t batch = std::max<int64_t>(shape.batch.extent, 1);
  const int64_t evenShares = divideUp(batch, divideUp(batch, shares));
  operands.pass("even_shares", evenShares);
  operands.pass("most_cuts", shares / evenShares);
  const int64_t idle = shares % evenShares;
  operands.pass("long_line", idle == 0 ? kCountLimit : kMergeSteps * shares * shares / idle);
  operands.pass("least_steps",
                options.split_keys > 0 ? divideUp(options.split_keys, blockK) : crew);

  const int64_t cut = shares > 1 ? shares : 0; // One share needs no room, however many the heads.
  operands.pass("arrivals", reshaped(room.arrivals, {cut, lanes}));
  operands.pass("averages", reshaped(room.averages, {lanes, 2 * cut, blockQ, width}));
  operands.pass("summaries", reshaped(room.summaries, {lanes, 2 * cut, blockQ, 2}));
}

} // namespace kiln::attention
