#include "runtime/Attention/Run/Status.h"

#include <atomic>
#include <mutex>

#include "runtime/Devices/Device.h"
#include "runtime/Support/Dtype.h"
#include "runtime/Support/PerProcess.h"

namespace kiln::attention {
namespace {

Suspects suspectsOf(const Configuration &given) {
  const auto first = [&](std::initializer_list<Row> candidates) -> std::string_view {
    const Row *found = std::ranges::find_if(candidates, [&](Row row) { return given.has(row); });
    return found == candidates.end() ? "" : kOptions[found->number].name;
  };
  Suspects suspects;
  suspects[kQueryLayout] = first({"cu_seqlens_q"});
  suspects[kQueryLengths] = first({"seqused_q"});
  suspects[kKeyLayout] = first({"cu_seqlens_k", "page_indptr"});
  suspects[kKeyLengths] = first({"seqused_k", "last_page_len"});
  if (given.has("seqused_k") && given.has("last_page_len"))
    suspects[kKeyLengths] = "seqused_k or last_page_len";
  if (given.has("cache_batch_idx") || given.has("cache_leftpad"))
    suspects[kKeyLengths] = "seqused_k, cache_batch_idx or cache_leftpad";
  suspects[kPageIds] = given.has("page_indptr") ? "page_indices" : first({"block_table"});
  suspects[kMask] = first({"mask_offsets", "mask", "mask_bits"});
  if (given.has("tree_mask"))
    suspects[kMask] = suspects[kMask].empty() ? "tree_mask" : "tree_mask or the other mask";
  suspects[kBias] = first({"bias"});
  if ((isFp8(given.dtype) || given.narrows || given.roundsQueries) &&
      !first({"cu_seqlens_q", "cu_seqlens_k", "block_table", "page_indptr"}).empty())
    suspects[kDescales] = given.isDelayed ? "m" : "a descale";
  suspects[kKeyBlocks] = first({"key_indices"});
  if (given.blockMask == KILN_BLOCK_MASK_GIVEN) {
    suspects[kKeyBlocks] = "block_mask: kv_num_blocks, kv_indices or their full_ twins";
    suspects[kQueryBlocks] = "block_mask: q_num_blocks, q_indices or their full_ twins";
  }
  if (given.sharesPrefixes)
    suspects[kStep] = "step";
  return suspects;
}

[[noreturn]] void blame(const Suspects &suspects, size_t word, int32_t value) {
  const std::string_view name = suspects[word];
  const int32_t sequence = value - 1;
  switch (word) {
  case kQueryLayout:
  case kKeyLayout:
    refuse("{}: the entries for sequence {} are out of order or out of range", name, sequence);
  case kQueryLengths:
  case kKeyLengths:
    refuse("{}: the entry for sequence {} is out of range", name, sequence);
  case kPageIds:
    refuse("{}: a page id of sequence {} is out of range", name, sequence);
  case kSlots:
    refuse("{}: the entry for token {} is out of range", name, sequence);
  case kStep:
    refuse("{}: sequence {} has changed since it was planned; plan the step again", name, sequence);
  case kDescales:
    refuse("{}: it does not cover the tokens of sequence {}", name, sequence);
  case kKeyBlocks:
  case kQueryBlocks:
    refuse("{} are out of range for sequence {}", name, sequence);
  default:
    refuse("{}: it does not cover the scores of sequence {}", name, sequence);
  }
}

struct SharedWords {
  std::mutex mutex;
  std::map<int, std::map<Suspects, MappedMemory<StatusWords>>> byOrdinal;
};

} // namespace

Status::Status(const Configuration &configuration)
    : Status(configuration.device(), suspectsOf(configuration)) {}

Status::Status(kiln_device device, const Suspects &suspects) : device(device), suspects(suspects) {
  if (device.type == KILN_DEVICE_CPU || suspects == Suspects{})
    return;
  auto &all = perProcess<SharedWords>();
  const std::scoped_lock lock(all.mutex);
  shared = &all.byOrdinal[device.index].try_emplace(suspects, openDevice(device)).first->second;
}

Tensor Status::view(StatusWords &own) const {
  StatusWords *words = device.type == KILN_DEVICE_CPU ? &own : shared ? &shared->get() : nullptr;
  return {{words, KILN_DTYPE_I32, device, 1, {words ? std::ssize(own) : 0}, {1}}, "status"};
}

void Status::report(const StatusWords &own) const {
  for (size_t word = 0; word < own.size(); ++word)
    if (own[word] != 0)
      blame(suspects, word, own[word]);
}

void checkDevice(kiln_device device) {
  Device &opened = openDevice(device);
  if (device.type == KILN_DEVICE_CPU)
    return;

  std::optional<std::tuple<Suspects, size_t, int32_t>> first;
  auto &all = perProcess<SharedWords>();
  const std::scoped_lock lock(all.mutex);
  auto &bySuspects = all.byOrdinal[device.index];
  const uint64_t epoch = bySuspects.empty() ? 0 : opened.epoch();
  for (auto &[suspects, memory] : bySuspects) {
    StatusWords &words = memory.get(epoch);
    for (size_t word = 0; word < words.size(); ++word) {
      const std::atomic_ref place(words[word]);
      if (const int32_t value = place.load() ? place.exchange(0) : 0; value != 0 && !first)
        first = {suspects, word, value};
    }
  }
  if (first)
    std::apply(blame, *first);
}

} // namespace kiln::attention
