// The `kiln` command's flags.
#include <cstdio>
#include <filesystem>
#include <limits>

#include <CLI/CLI.hpp>
#include <fmt/format.h>
#include <kiln/kiln.hpp>

#include "tools/Commands.h"

using namespace kiln::tool;

namespace {

constexpr int kExitFailure = 1;
constexpr int kExitUsage = 2;

auto atLeast(int least) {
  return CLI::Range(least, std::numeric_limits<int32_t>::max()).description("");
}

void addCallFlags(CLI::App &command, CallOptions &options) {
  const auto count = atLeast(0);
  command.add_option("--heads", options.heads, "Query heads")->check(count)->capture_default_str();
  command.add_option("--kv-heads", options.kvHeads, "Key and value heads; by default as --heads")
      ->check(count);
  command.add_option("--head-dim", options.headDim, "Of q and k")
      ->check(atLeast(1))
      ->capture_default_str();
  command.add_option("--value-dim", options.valueDim, "Of v; by default as --head-dim")
      ->check(atLeast(1));
  command.add_option("--dtype", options.dtype, "Of q, k, v and the output")
      ->check(CLI::IsMember({"f16", "bf16", "f32"}))
      ->capture_default_str();
  command.add_flag("--causal", options.causal, "Hide later keys, aligned bottom-right");
  command.add_option("--window", options.window, "Keys in sight on each side; -1 is unbounded")
      ->check(atLeast(-1))
      ->type_name("LEFT RIGHT");
  command.add_flag("--backward", options.backward, "The gradients of q, k and v");
  command.add_option("--device", options.device,
                     "cpu, cuda[:N] or hip[:N]; by default a GPU if there is one");
  command.add_option("--target", options.target,
                     "One that `kiln info` lists; by default the device's own");
}

void addRunFlags(CLI::App &command, RunOptions &options) {
  const auto count = atLeast(0);
  command.add_option("--batch", options.batch, "Sequences")->check(count)->capture_default_str();
  command.add_option("--queries", options.queries, "Queries in each sequence")
      ->check(count)
      ->capture_default_str();
  command.add_option("--keys", options.keys, "Keys in each sequence; by default as --queries")
      ->check(count);
  addCallFlags(command, options);
}

void addJobsFlag(CLI::App &command, auto &jobs) {
  command.add_option("--jobs", jobs, "Compiles at a time; by default one for each core")
      ->check(CLI::Range(1, 1024).description(""));
}

void addTuneFlags(CLI::App &command, TuneOptions &options) {
  command.add_option("--shape", options.shapes, "May be repeated; one choice must serve them all")
      ->required()
      ->check(atLeast(1))
      ->type_name("BATCH QUERIES KEYS")
      ->allow_extra_args(false);
  addCallFlags(command, options);
  command.add_option("--rounds", options.rounds, "The most changes to each kernel; by default 4")
      ->check(atLeast(1));
  addJobsFlag(command, options.jobs);
}

void addCompileFlags(CLI::App &command, CompileOptions &options) {
  command.add_option("file", options.file, "A .tile file")->required();
  command.add_option("--target", options.target, "One that `kiln info` lists, such as sm_90a")
      ->required();
  command.add_option("-D,--define", options.definitions, "Set a constant, such as T=f16")
      ->type_name("NAME=VALUE")
      ->allow_extra_args(false);
  command.add_option("--schedule", options.schedule, "Replace the schedule table's choice")
      ->type_name("JSON");
  command
      .add_option("--emit", options.emit, "Print this stage of the code, in place of the report")
      ->check(CLI::IsMember({"ttir", "llir", "ptx", "amdgcn"}));
}

/// One that may be repeated, and takes the names of values.
template <typename Value>
void addListFlag(CLI::App &command, const char *name, std::vector<Value> &list,
                 const std::map<std::string, Value> &values, const char *purpose) {
  const auto take = [&list, values](const std::vector<std::string> &words) {
    list.clear();
    for (const std::string &word : words)
      list.push_back(values.at(word));
  };
  command.add_option_function<std::vector<std::string>>(name, take, purpose)
      ->check(CLI::IsMember(values))
      ->allow_extra_args(false);
}

void addEngineFlags(CLI::App &command, WarmOptions &options) {
  const auto wideFloats = CLI::IsMember({"f16", "bf16", "f32"});
  command.add_option("--dtype", options.dtype, "In place of the model's")->check(wideFloats);
  command.add_option("--kv-dtype", options.kvDtype, "Of an fp8 cache")
      ->check(CLI::IsMember({"e4m3", "e5m2"}));
  command
      .add_option("--query-dtype", options.queryDtype,
                  "By default the model's, and with a cache of e4m3 that too")
      ->check(CLI::IsMember({"e4m3", "f16", "bf16", "f32"}));
  command.add_option("--page-size", options.pageSizes, "May be repeated")
      ->check(atLeast(1))
      ->allow_extra_args(false)
      ->capture_default_str();
  addListFlag(command, "--query-layout", options.queryLayouts,
              {{"dense", KILN_LAYOUT_DENSE}, {"packed", KILN_LAYOUT_PACKED}},
              "May be repeated; by default both");
  addListFlag(command, "--key-layout", options.keyLayouts,
              {{"dense", KILN_LAYOUT_DENSE},
               {"packed", KILN_LAYOUT_PACKED},
               {"block_table", KILN_LAYOUT_BLOCK_TABLE},
               {"page_list", KILN_LAYOUT_PAGE_LIST}},
              "May be repeated; by default all but dense");
  addListFlag(command, "--rotary", options.rotaries,
              {{"none", KILN_ROTARY_NONE},
               {"halves", KILN_ROTARY_HALVES},
               {"interleaved", KILN_ROTARY_INTERLEAVED}},
              "How Kiln turns keys and queries; by default in either way");
  command
      .add_option("--angle-dtype", options.angleDtype,
                  "Of cos and sin; by default f32 and the model's")
      ->check(wideFloats);
  command
      .add_option("--also", options.also,
                  "Options that some calls add, such as tree_mask or token_descales+out_scale")
      ->join(',');
  command.add_option("--max-sequences", options.maxSequences, "In a call")->check(atLeast(1));
  command.add_option("--max-tokens", options.maxTokens, "Queries in a call")->check(atLeast(1));
  command.add_option("--max-keys", options.maxKeys, "In a sequence")->check(atLeast(1));
  command.add_flag("--batch-invariant", options.batchInvariant, "For that mode instead");
  command.add_flag("--no-unsplit", options.skipsUnsplit, "No call has split=False");
  for (CLI::Option *flag : command.get_options())
    flag->each(
        [&options, flag](const std::string &) { options.modelFlags.insert(flag->get_name()); });
}

void addWarmFlags(CLI::App &command, WarmOptions &options) {
  command.add_option("source", options.sources, "A model's config.json or its folder, or a cache")
      ->required();
  command.add_option("--target", options.targets, "One that `kiln info` lists; may be repeated")
      ->required()
      ->allow_extra_args(false);
  command.add_option("--out", options.bundle, "The bundle's folder, which is added to")->required();
  addJobsFlag(command, options.jobs);
  addEngineFlags(*command.add_option_group("For a model"), options);
}

int dispatch(int argc, char **argv) {
  // The launcher that pip writes drops the ".exe".
  if (std::filesystem::path(argv[0]).stem() == "fmha")
    return runFmha({argv + 1, argv + argc}) ? 0 : kExitFailure;
  if (argc > 1 && std::string_view(argv[1]) == "fmha")
    return runFmha({argv + 2, argv + argc}) ? 0 : kExitFailure;

  CLI::App app("Kiln compiles attention from tile source, caches it and runs it.", "kiln");
  app.set_version_flag("--version", kiln_version());
  app.require_subcommand(1);

  bool json = false;
  const auto add = [&](CLI::App &parent, const char *name, const char *purpose,
                       const std::function<void()> &action) -> CLI::App & {
    CLI::App *command = parent.add_subcommand(name, purpose)->callback(action);
    command->add_flag("--json", json, "Print JSON");
    return *command;
  };

  RunOptions run;
  addRunFlags(add(app, "run", "Run attention on random input, check it and time it",
                  [&] { runAttention(run, json); }),
              run);

  TuneOptions tuning;
  addTuneFlags(add(app, "tune", "Search for a faster schedule on this device, and save it",
                   [&] { tuneAttention(tuning, json); }),
               tuning);

  app.add_subcommand("fmha", "Run and check a command line of TensorRT-LLM's fmha.exe");

  CompileOptions compile;
  addCompileFlags(add(app, "compile", "Compile a .tile file into the cache; needs no GPU",
                      [&] { compileFile(compile, json); }),
                  compile);

  WarmOptions warming;
  addWarmFlags(add(app, "warm", "Compile a model's kernels into a bundle; needs no GPU",
                   [&] { warm(warming, json); }),
               warming);

  CLI::App &cache =
      *app.add_subcommand("cache", "Look into the cache, or tidy it")->require_subcommand(1);
  add(cache, "ls", "List the entries", [&] { listCache(json); });
  ShowOptions show;
  CLI::App &showCommand = add(cache, "show", "Describe an entry, or print one of its files",
                              [&] { showEntry(show, json); });
  showCommand.add_option("entry", show.entry, "Its name, or the start of it")->required();
  showCommand.add_option("file", show.file, "Such as kernel.ptx")->excludes("--json");

  add(cache, "verify", "Check every byte of every entry", [&] {
    if (!verifyCache(json))
      throw std::runtime_error("the cache has damaged entries; `kiln cache prune` removes them");
  });
  std::optional<std::string> maxSize;
  add(cache, "prune", "Remove damaged entries, and old ones past the size limit",
      [&] { pruneCache(maxSize, json); })
      .add_option("--max-size", maxSize,
                  "Such as 500M, or 0 for all; by default KILN_CACHE_MAX_SIZE");

  bool requiresFp8 = false;
  add(cache, "fp8", "List each entry's dots, and the instructions that they became", [&] {
    if (!listDots(json) && requiresFp8)
      throw std::runtime_error("--require: the cache must have dots, and all of them in fp8");
  }).add_flag("--require", requiresFp8, "Fail unless there are dots, and all are fp8");

  add(app, "info", "Show the devices, tools and settings in use", [&] { showInfo(json); });

  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError &error) {
    // To a script that gives `-h 16` for heads, help would look like success.
    if (error.get_exit_code() == 0 && app.remaining_size(true) != 0)
      throw UsageError(
          fmt::format("{}: no such argument; --help lists them", app.remaining(true).front()));
    return app.exit(error) == 0 ? 0 : kExitUsage;
  }
  return 0;
}

} // namespace

int main(int argc, char **argv) try {
  const int status = dispatch(argc, argv);
  if (std::fflush(stdout) != 0 || std::ferror(stdout))
    throw std::system_error(errno, std::generic_category(), "cannot write the output");
  return status;
} catch (const UsageError &error) {
  std::fprintf(stderr, "kiln: %s\n", error.what());
  return kExitUsage;
} catch (const std::bad_alloc &) {
  std::fprintf(stderr, "kiln: there is not enough memory\n");
  return kExitFailure;
} catch (const kiln::Error &error) {
  // A diagnostic begins with its file and line, for editors to follow.
  std::fprintf(stderr, "%s%s\n", error.status() == KILN_ERROR_SOURCE ? "" : "kiln: ", error.what());
  return kExitFailure;
} catch (const std::exception &error) {
  std::fflush(stdout);
  std::fprintf(stderr, "kiln: %s\n", error.what());
  return kExitFailure;
}
