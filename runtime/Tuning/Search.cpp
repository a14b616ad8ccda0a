#include "runtime/Tuning/Search.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <future>
#include <set>

#include "runtime/Devices/CPU/ThreadPool.h"
#include "runtime/Devices/Device.h"
#include "runtime/Devices/Targets.h"
#include "runtime/Images/Compiler.h"
#include "runtime/Images/Images.h"
#include "runtime/Support/Error.h"
#include "runtime/Support/Log.h"
#include "runtime/Support/Settings.h"
#include "runtime/Tuning/Neighbours.h"
#include "runtime/Tuning/Override.h"

namespace kiln::tuning {
namespace {

using Json = nlohmann::json;

constexpr int kDefaultRounds = 4;
/// The fastest of many noisy times was probably lucky, so a few race the holder again, in turns.
constexpr size_t kFinalists = 3, kHeats = 3;
/// Repeated runs on an H100 agree within this.
constexpr double kLeastGain = 1.01;

struct Candidate {
  Choice choice;
  Image image;
  std::string rejection; ///< Why it is out of the running, if it is.
  double seconds = 0;
};

/// Nothing if the result is wrong.
std::optional<double> runTrial(const kiln_tune_options &options, const std::string &subject) {
  double seconds = 0;
  const kiln_verdict verdict = options.trial(options.user, &seconds);
  if (verdict == KILN_VERDICT_WRONG)
    return std::nullopt;
  if (verdict != KILN_VERDICT_RIGHT)
    refuse("trial: it stopped at {}", subject);
  if (!std::isfinite(seconds) || seconds <= 0)
    refuse("trial: expected a time above zero, got {}", seconds);
  return seconds;
}

/// The costs of a file's kernels, each at its highest.
Kernel worstOf(const Image &image) {
  Kernel worst;
  for (const Kernel &kernel : image.kernels) {
    worst.sharedBytes = std::max(worst.sharedBytes, kernel.sharedBytes);
    worst.spillBytes = std::max(worst.spillBytes, kernel.spillBytes);
    worst.serializedMma |= kernel.serializedMma;
  }
  return worst;
}

/// Of one file.
class Search {
public:
  Search(const Request &request, const kiln_tune_options &options, Override &override)
      : request(request), options(options), override(override),
        holder{.image = compileQuietly(request)}, table(Choice::of(holder.image)) {
    holder.choice = table;
  }

  /// The tables of Kiln's helpers suit any shape, but a user's constants are there to be tuned.
  bool isWorthwhile() const {
    return !holder.image.dots.empty() || (request.variant.is_null() && !table.constants.empty());
  }

  Json run() {
    tried.push_back(holder.choice);
    codes.insert(codeOf(holder));
    for (int round = 0; round < options.rounds && improve(); ++round)
      ;
    override.set(request, unlessTheTables(holder.choice));
    const std::string file = Choices(tuningFolder()).save(request, unlessTheTables(holder.choice));
    return {{"module", request.module},
            {"variant", request.variant},
            {"target", request.target},
            {"table", table},
            {"choice", holder.choice},
            {"gain", gain},
            {"file", file.empty() ? Json() : Json(file)},
            {"candidates", history}};
  }

private:
  static std::string codeOf(const Candidate &candidate) {
    return hash(candidate.image.files.at(candidate.image.loadable));
  }

  /// Spelling out the table's choice would make another request, and so compile it once more.
  std::optional<Choice> unlessTheTables(const Choice &choice) const {
    return choice == table ? std::nullopt : std::optional(choice);
  }

  bool improve() {
    std::vector<Candidate> field = compileNeighbours();
    for (Candidate &candidate : field) {
      if (candidate.rejection.empty())
        screen(candidate);
      if (candidate.rejection.empty())
        candidate.seconds = time(candidate);
    }

    std::vector<Candidate *> finalists;
    for (Candidate &candidate : field)
      if (candidate.rejection.empty())
        finalists.push_back(&candidate);
    std::ranges::sort(finalists, {}, &Candidate::seconds);
    finalists.resize(std::min(finalists.size(), kFinalists));
    const Candidate &winner = race(finalists);

    for (const Candidate &candidate : field) {
      Json &entry = history.emplace_back(candidate.choice);
      if (candidate.rejection.empty())
        entry["seconds"] = candidate.seconds;
      else
        entry["rejection"] = candidate.rejection;
    }
    if (holder.seconds < kLeastGain * winner.seconds)
      return false;
    gain *= holder.seconds / winner.seconds;
    holder = winner;
    return true;
  }

  std::vector<Candidate> compileNeighbours() {
    std::vector<Candidate> field;
    for (const Choice &choice :
         neighbours(holder.choice, holder.image, request.target != kCpuTarget.name)) {
      if (std::ranges::count(tried, choice) == 0)
        field.push_back({tried.emplace_back(choice)});
    }

    const bool hasCompiler =
        !Compiler(targetNamed(request.target, "target")).builds.compiler.empty();
    std::atomic<size_t> next = 0;
    const auto serve = [&] {
      for (size_t index = 0; (index = next++) < field.size();) {
        try {
          field[index].image = compileQuietly(field[index].choice.appliedTo(request));
        } catch (const Failure &failure) {
          // Without a compiler none would beat the table, and the saved choice would be lost.
          if (!hasCompiler)
            throw;
          const std::string_view message = failure.what();
          field[index].rejection = message.substr(0, message.find('\n'));
        }
      }
    };
    std::vector<std::future<void>> workers(std::min<size_t>(options.jobs, field.size()));
    for (auto &worker : workers)
      worker = std::async(std::launch::async, serve);
    for (auto &worker : workers)
      worker.get();
    return field;
  }

  /// Rejects what need not run.
  void screen(Candidate &candidate) {
    const Kernel kernel = worstOf(candidate.image), held = worstOf(holder.image);
    if (!codes.insert(codeOf(candidate)).second)
      candidate.rejection = "its code is an earlier candidate's";
    else if (candidate.image.loadable != holder.image.loadable)
      candidate.rejection = "it could not be assembled";
    else if (kernel.sharedBytes > openDevice(override.deviceOf(request)).sharedBytes())
      candidate.rejection = "it needs more shared memory than this device has";
    else if (kernel.spillBytes > held.spillBytes)
      candidate.rejection = fmt::format("it spills {} bytes", kernel.spillBytes);
    else if (kernel.serializedMma && !held.serializedMma)
      candidate.rejection = "its wgmma is serialised";
  }

  double time(Candidate &candidate) {
    const std::string subject = fmt::format("{} with {}", request.module, toText(candidate.choice));
    log(LogLevel::Info, "trying " + subject);
    override.set(request, unlessTheTables(candidate.choice));
    const std::optional seconds = runTrial(options, subject);
    if (!override.wasTaken(request))
      refuse("trial: it must make the same plans anew each time, but did not plan {}",
             request.module);
    if (!seconds) {
      candidate.rejection = "its result is wrong";
      log(LogLevel::Warning, subject + " gives a wrong result");
    }
    return seconds.value_or(INFINITY);
  }

  /// Gives the holder and each finalist its median time, and returns the fastest.
  const Candidate &race(std::vector<Candidate *> runners) {
    runners.push_back(&holder);
    std::map<Candidate *, std::array<double, kHeats>> times;
    for (size_t heat = 0; heat < kHeats; ++heat)
      for (Candidate *runner : runners)
        times[runner][heat] = time(*runner);
    if (!holder.rejection.empty())
      refuse("trial: it finds {} with {} now right and now wrong", request.module,
             toText(holder.choice));

    for (auto &[runner, heats] : times) {
      std::ranges::sort(heats);
      runner->seconds = runner->rejection.empty() ? heats[kHeats / 2] : INFINITY;
    }
    return *std::ranges::min(runners, {}, &Candidate::seconds);
  }

  const Request &request;
  const kiln_tune_options &options;
  Override &override;

  Candidate holder;
  const Choice table;
  double gain = 1;
  std::vector<Choice> tried;
  std::set<std::string> codes;
  Json history = Json::array();
};

kiln_tune_options withDefaults(kiln_tune_options options) {
  if (!options.trial)
    refuse("trial: must not be null");
  for (const auto &[name, count] : {std::pair{"rounds", options.rounds}, {"jobs", options.jobs}})
    if (count < 0)
      refuse("{}: must not be negative, got {}", name, count);
  if (options.rounds == 0)
    options.rounds = kDefaultRounds;
  if (options.jobs == 0)
    options.jobs = ThreadPool::availableThreads();
  return options;
}

/// Before minutes of work, rather than after.
void checkSetting() {
  if (!kBundle.value().empty())
    refuse("{}: tuning needs the compiler; tune without it, and then make the bundle",
           kBundle.name);
  if (isFrozen())
    fail(KILN_ERROR_COLD, "tuning compiles, and planning is frozen");
  std::error_code error;
  std::filesystem::create_directories(tuningFolder(), error);
  if (error)
    fail(KILN_ERROR_FILE, "{}: cannot make the folder '{}': {}", kTuningDir.name,
         tuningFolder().string(), error.message());
}

} // namespace

Json tune(const kiln_tune_options &given) {
  const kiln_tune_options options = withDefaults(given);
  checkSetting();
  Override override;
  if (!runTrial(options, "the shipped schedules"))
    refuse("trial: it finds the result wrong before any tuning");

  Json report = Json::array();
  for (const Request &request : override.requests())
    if (Search search(request, options, override); search.isWorthwhile())
      report.push_back(search.run());
  if (report.empty())
    refuse("trial: it plans no kernel that has a dot or a tunable constant, or only those that are "
           "batch-invariant or were given a schedule, which are never tuned");
  return report;
}

} // namespace kiln::tuning
