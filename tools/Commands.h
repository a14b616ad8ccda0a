// The subcommands of `kiln`. Each prints text, or JSON if `json` is set, and throws if it fails.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <set>
#include <stdexcept>
#include <string>
#include <vector>

#include <kiln/kiln.h>

namespace kiln::tool {

/// A bad flag. Its message names it.
struct UsageError : std::runtime_error {
  using runtime_error::runtime_error;
};

/// Dense attention, apart from its lengths.
struct CallOptions {
  int64_t heads = 8;
  std::optional<int64_t> kvHeads;
  int headDim = 128;
  std::optional<int> valueDim;
  std::string dtype = "bf16";
  bool causal = false;
  std::pair<int64_t, int64_t> window{-1, -1};
  bool backward = false;
  std::string device;
  std::string target;
};

struct RunOptions : CallOptions {
  int64_t batch = 1;
  int64_t queries = 1024;
  std::optional<int64_t> keys;
};

struct TuneOptions : CallOptions {
  std::vector<std::array<int64_t, 3>> shapes; ///< Each a batch, its queries and its keys.
  int rounds = 0, jobs = 0;
};

struct CompileOptions {
  std::string file;
  std::string target;
  std::vector<std::string> definitions; ///< Each is NAME=VALUE.
  std::optional<std::string> schedule;
  std::string emit; ///< The stage to print, in place of the report.
};

struct WarmOptions {
  std::vector<std::string> sources;
  std::vector<std::string> targets;
  std::string bundle;
  std::optional<int> jobs;

  // These are for a model.
  std::optional<std::string> dtype, kvDtype, queryDtype, angleDtype;
  std::vector<int> pageSizes{16};
  std::vector<kiln_layout> queryLayouts, keyLayouts;
  std::vector<kiln_rotary> rotaries{KILN_ROTARY_HALVES, KILN_ROTARY_INTERLEAVED};
  std::string also;
  int maxSequences = 0, maxTokens = 0, maxKeys = 0;
  bool batchInvariant = false, skipsUnsplit = false;

  std::set<std::string> modelFlags; ///< The names of those above that were given.
};

struct ShowOptions {
  std::string entry;
  std::string file;
};

void runAttention(const RunOptions &options, bool json);
void tuneAttention(const TuneOptions &options, bool json);
void compileFile(const CompileOptions &options, bool json);
void warm(const WarmOptions &options, bool json);
void listCache(bool json);
void showEntry(const ShowOptions &options, bool json);
/// Returns whether every entry is intact.
bool verifyCache(bool json);
void pruneCache(const std::optional<std::string> &maxSize, bool json);
/// Returns whether the cache has dots, and all are fp8.
bool listDots(bool json);
void showInfo(bool json);

/// Takes fmha.exe's flags, which follow rules of their own. Returns whether every check passed.
bool runFmha(std::vector<std::string> words);

} // namespace kiln::tool
