#include "tools/Fmha/Flags.h"

#include <cmath>
#include <limits>
#include <sstream>

#include <CLI/CLI.hpp>

#include "tools/Commands.h"

namespace kiln::tool::fmha {
namespace {

// CLI11 wants two dashes before a word, where fmha.exe has one. So flags gain a dash on their way
// in, and lose it in whatever CLI11 prints.

std::string withOneDash(std::string text) {
  for (size_t at = 0; (at = text.find("--", at)) != std::string::npos;)
    text.erase(at, 1);
  return text;
}

void parse(CLI::App &app, std::vector<std::string> words) {
  for (std::string &word : words)
    if (word.size() > 1 && word[0] == '-' && word[1] != '-' &&
        (std::isalpha(static_cast<unsigned char>(word[1])) || word.starts_with("-1s")))
      word.insert(0, "-");
  std::ranges::reverse(words);
  try {
    app.allow_extras()->parse(words);
  } catch (const CLI::ParseError &error) {
    throw UsageError(withOneDash(error.what()));
  }
  if (app.remaining_size() != 0)
    throw UsageError(withOneDash(app.remaining().front()) + ": no such flag; -help lists them");
}

/// Declares the flags of a case. As in fmha.exe, of two that contradict each other the last wins.
class CaseFlags {
public:
  CaseFlags(CLI::App &app, Case &c) : app(app) {
    app.set_help_flag();
    app.option_defaults()->multi_option_policy(CLI::MultiOptionPolicy::TakeLast);
    addSizes(c);
    addLayoutsAndTypes(c);
    addScores(c);
    addData(c);
    addRuns(c);
    addHintsAndRefusals();
  }

private:
  void group(const char *name) { app.option_defaults()->group(name); }

  template <typename T>
  CLI::Option *count(const std::string &flag, T &to, const std::string &meaning, int least = 1) {
    const CLI::Range range(least, std::numeric_limits<int>::max());
    return app.add_option(flag, to, meaning)->check(range.description(""))->trigger_on_parse();
  }

  template <typename T>
  CLI::Option *real(const std::string &flag, T &to, const std::string &meaning) {
    return app.add_option(flag, to, meaning)->check([](const std::string &text) {
      return std::isfinite(std::strtof(text.c_str(), nullptr)) ? "" : "expected a finite number";
    });
  }

  template <typename T, typename Value>
  void choice(const std::string &flag, T &to, Value value, const std::string &meaning) {
    app.add_flag_callback(flag, [&to, value] { to = value; }, meaning)->trigger_on_parse();
  }

  void addSizes(Case &c) {
    group("Sizes");
    count("--b", c.batch, "Sequences (128)");
    count("--h", c.heads, "Query heads (16)");
    count("--gqa,--grouped-query-attention", c.kvHeads, "Key and value heads (-h)");
    choice("--multi-query-attention,--mqa", c.kvHeads, 1, "One key and value head");
    count("--d", c.headDim, "The head size of Q and K (64)");
    count("--dv", c.valueDim, "The head size of V (-d)", 0);
    count("--s", c.longest, "The most keys in a sequence (384)");
    count("--min-s", c.shortest, "The fewest; lengths are uniform in between (-s)", 0);
    app.add_flag("--fix-s", c.allShortest, "Every sequence has the fewest");
    count("--s-q", c.queries, "Queries are only each sequence's last so many tokens");
    count("--num-grouped-heads", c.groupedHeads,
          "Generation MLA: so many of the -s-q rows are the heads of one token; causal");
  }

  void addLayoutsAndTypes(Case &c) {
    group("Layouts and types; by default each token holds its Q, K and V, in f16");
    choice("--contiguous-q-kv", c.layout, Layout::ContiguousKv, "Q, and (T, 2, Hk, D)");
    choice("--separate-q-k-v", c.layout, Layout::Separate, "Three tensors");
    choice("--paged-kv", c.layout, Layout::Paged, "Q, and shuffled blocks of (Hk, 64, D)");
    count("--tokens-per-block", c.pageSize, "In place of that 64");
    choice("--fp16,--fp16-fp32", c.dtype, KILN_DTYPE_F16, "f16; Kiln always accumulates in f32");
    choice("--bf16", c.dtype, KILN_DTYPE_BF16, "bf16");
    choice("--e4m3,--e4m3-fp16,--e4m3-fp32", c.dtype, KILN_DTYPE_E4M3, "e4m3, in and out");
    choice("--fp16-output", c.outputDtype, KILN_DTYPE_F16, "Needs f16 or e4m3 input");
    choice("--bf16-output", c.outputDtype, KILN_DTYPE_BF16, "Needs bf16 or e4m3 input");
    real("--scale-bmm2", c.scaleBmm2, "With e4m3, multiplies the output (0.25)");
    count("--sage-block-q", c.sageBlocks.q,
          "Stores 16-bit data as e4m3, with a scale for so many queries", 0);
    count("--sage-block-k", c.sageBlocks.k, "The same for keys", 0);
    count("--sage-block-v", c.sageBlocks.v, "The same for values", 0);
  }

  void addScores(Case &c) {
    group("Masks and scores; by default a query sees all of its sequence");
    choice("--causal-mask,--sliding-or-chunked-causal-mask", c.mask, Mask::Causal,
           "Hide later keys");
    choice("--custom-mask", c.mask, Mask::Custom, "The same pattern, as a bit-packed mask");
    count("--sliding-window-size", c.window, "Keys in sight, with its own; causal if below -s");
    count("--chunked-attention-size", c.chunk, "A power of two; causal within each chunk", 0);
    app.add_flag("--alibi", c.alibi, "ALiBi, with the standard slopes; causal");
    real("--scale-bmm1", c.scale, "Multiplies Q @ K.T (0, for d^-0.5)");
    real("--softcapping-scale-bmm1", c.softcap, "Scores become c * tanh(score / c) (0, off)");
    app.add_flag("--use-attention-sinks", c.sinks, "A logit for each head, from -2 to 2");
    app.add_flag("--save-softmax", c.savesSoftmax, "Also each row's maximum and sum, as (T, H, 2)");
  }

  void addData(Case &c) {
    group("Data");
    for (const auto &[name, data] : {std::pair{'q', &c.q}, {'k', &c.k}, {'v', &c.v}}) {
      count(fmt::format("--range-{}", name), data->range,
            fmt::format("So many whole numbers around zero ({})", data->range));
      real(fmt::format("--scale-{}", name), data->scale,
           name == 'v' ? "Multiplies them (0.125; 1 with -e4m3)" : "Multiplies them (1)");
      app.add_flag(fmt::format("--1s-{}", name), data->ones, "Ones instead");
    }
    app.add_flag_callback("--1s", [&c] { c.q.ones = c.k.ones = c.v.ones = true; }, "All three");
  }

  void addRuns(Case &c) {
    group("Running and checking");
    count("--runs", c.runs, "Timed runs (1)");
    count("--warm-up-runs", c.warmUpRuns, "Runs before those (0)", 0);
    real("--epsilon", c.epsilon,
         "The tolerance (0.015 for f16, 0.025 for bf16, 0.05 for sage, 0.15 for e4m3)");
    app.add_flag("--skip-checks", c.skipsChecks, "Only time it");
    count("--v", c.verbosity, "0 prints one line (1)", 0);
  }

  void addHintsAndRefusals() {
    group("Hints among fmha_v2's kernels; Kiln has one, so they change nothing");
    for (const char *flag :
         {"--force-non-tiled,--force-non-granular-tiling", "--force-non-warp-specialization",
          "--force-non-flash-attention", "--force-flash-attention", "--force-unroll",
          "--ignore-b1opt", "--use-tma"})
      app.add_flag(flag);

    group(""); // Left out of the help.
    refuse("a fixed scale for the weights; it chooses one for each row and block",
           {"scale-softmax"});
    refuse("int8", {"int8", "il", "scale-max"});
  }

  void refuse(const char *feature, std::initializer_list<std::string> flags) {
    for (const std::string &flag : flags) {
      const UsageError error(fmt::format("-{}: Kiln does not support {}", flag, feature));
      app.add_flag_callback("--" + flag, [error] { throw UsageError(error); })->trigger_on_parse();
    }
  }

  CLI::App &app;
};

void validate(const CLI::App &app, const Case &c) {
  const auto require = [](bool holds, std::string_view flag, std::string_view complaint) {
    if (!holds)
      throw UsageError(fmt::format("{}: {}", flag, complaint));
  };
  require(c.heads % c.kvHeads.value_or(1) == 0, "-gqa", "it must divide -h");
  require(!c.queries || c.layout != Layout::PackedQkv, "-s-q",
          "packed QKV has a query for every key; choose another layout");
  require(c.queries <= c.longest, "-s-q", "it must not exceed -s");
  require(int64_t{c.batch} * c.longest <= std::numeric_limits<int32_t>::max(), "-b",
          "that many sequences of -s tokens overflow the 32-bit offsets");
  require(app.count("--tokens-per-block") == 0 || c.layout == Layout::Paged, "-tokens-per-block",
          "it needs -paged-kv");
  require(!c.isGenerationMla() || (c.headDim == 576 && c.valueDim == 512 && !c.isSage() &&
                                   c.layout == Layout::Paged && !c.kvHeads),
          "-num-grouped-heads", "it needs -d 576 -dv 512 -paged-kv, and no -gqa or sage flag");
  require(!c.isGenerationMla() || c.queries.value_or(1) % c.groupedHeads == 0, "-num-grouped-heads",
          "it must divide -s-q");
  require((c.chunk & (c.chunk - 1)) == 0, "-chunked-attention-size", "expected a power of two");
  require(c.softcap >= 0, "-softcapping-scale-bmm1", "it must not be negative");
  require(c.epsilon.value_or(0) >= 0, "-epsilon", "it must not be negative");
  require(!c.isSage() || c.dtype != KILN_DTYPE_E4M3, "-e4m3",
          "the sage flags start from f16 or bf16");
  require(!c.scaleBmm2 || c.storedDtype() == KILN_DTYPE_E4M3, "-scale-bmm2",
          "it needs -e4m3, or a sage flag");
  require(c.outputDtype.value_or(c.dtype) == c.dtype || c.dtype == KILN_DTYPE_E4M3,
          c.dtype == KILN_DTYPE_F16 ? "-bf16-output" : "-fp16-output",
          "with 16-bit input, the output has the input's type");
}

} // namespace

Invocation parseInvocation(std::vector<std::string> words) {
  CLI::App app("Runs a command line of TensorRT-LLM's fmha.exe, and checks it against float64.",
               "kiln fmha");
  Invocation result;
  CaseFlags(app, result.single);
  const std::vector<CLI::Option *> caseFlags = app.get_options();

  bool help = false;
  app.option_defaults()->group("Kiln's own");
  app.add_option("--device", result.device,
                 "cpu, cuda[:N] or hip[:N]; by default a GPU if there is one");
  CLI::Option *batch =
      app.add_option("--batch", result.batchFile, "Run each line of a file; - is standard input")
          ->type_name("FILE");
  app.add_option("--jobs", result.jobs, "Lines at a time (one for each processor)")
      ->check(CLI::Range(1, 1024).description(""))
      ->needs(batch);
  app.add_flag("--json", result.json, "Print JSON");
  app.add_flag("--help", help, "Print this");

  parse(app, std::move(words));
  if (help)
    return {.help = withOneDash(app.help())};
  if (*batch && result.batchFile.empty())
    throw UsageError("-batch: expected a file, got an empty name");
  for (const CLI::Option *flag : caseFlags)
    if (*batch && *flag)
      throw UsageError(withOneDash(flag->get_name()) + ": with -batch, it belongs in the file");
  validate(app, result.single);
  return result;
}

Case parseCase(const std::string &line) {
  CLI::App app;
  Case result;
  CaseFlags(app, result);
  std::istringstream words(line);
  parse(app, {std::istream_iterator<std::string>(words), {}});
  validate(app, result);
  return result;
}

} // namespace kiln::tool::fmha
