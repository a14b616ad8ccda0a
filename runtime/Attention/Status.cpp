#include "runtime/Attention/Status.h"

#include <atomic>
#include <mutex>

#include "runtime/Devices/Device.h"
#include "runtime/Support/Dtype.h"
#include "runtime/Support/PerProcess.h"

namespace kiln::attention {
namespace {

Suspects suspectsOf(const Recipe &recipe) {
  const kiln_plan_options &options = recipe.options;
  Suspects suspects;
  if (options.query_layout == KILN_LAYOUT_PACKED)
    suspects[kQueryLayout] = "cu_seqlens_q";
  if (options.has_seqused_q)
    suspects[kQueryLengths] = "seqused_q";
  suspects[kKeyLayout] = std::array{"", "cu_seqlens_k", "", "page_indptr"}.at(options.key_layout);
  if (options.has_seqused_k)
    suspects[kKeyLengths] = options.has_last_page_len ? "seqused_k or last_page_len" : "seqused_k";
  else if (options.has_last_page_len)
    suspects[kKeyLengths] = "last_page_len";
  if (options.has_cache_batch_idx || options.has_cache_leftpad)
    suspects[kKeyLengths] = "seqused_k, cache_batch_idx or cache_leftpad";
  suspects[kPageIds] = std::array{"", "", "block_table", "page_indices"}.at(options.key_layout);
  suspects[kMask] = std::array{"", "mask", "mask_bits", "mask_offsets"}.at(options.mask_kind);
  if (options.bias_dtype != kiln_dtype{})
    suspects[kBias] = "bias";
  if (isFp8(options.dtype) && (options.query_layout | options.key_layout) != KILN_LAYOUT_DENSE)
    suspects[kDescales] = recipe.isDelayed ? "m" : "a descale";
  if (options.block_mask == KILN_BLOCK_MASK_GIVEN) {
    suspects[kKeyBlocks] = "block_mask: kv_num_blocks, kv_indices or their full_ twins";
    suspects[kQueryBlocks] = "block_mask: q_num_blocks, q_indices or their full_ twins";
  }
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

Status::Status(const Recipe &recipe) : Status(recipe.options.device, suspectsOf(recipe)) {}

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
  openDevice(device);
  if (device.type == KILN_DEVICE_CPU)
    return;

  std::optional<std::tuple<Suspects, size_t, int32_t>> first;
  auto &all = perProcess<SharedWords>();
  const std::scoped_lock lock(all.mutex);
  for (auto &[suspects, memory] : all.byOrdinal[device.index]) {
    StatusWords &words = memory.get();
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
