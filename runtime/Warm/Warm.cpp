#include "runtime/Warm/Warm.h"

#include <atomic>
#include <future>
#include <mutex>

#include "runtime/Attention/Checks.h"
#include "runtime/Attention/Counterparts.h"
#include "runtime/Attention/Migration.h"
#include "runtime/Attention/Plans/Append.h"
#include "runtime/Attention/Plans/Forward.h"
#include "runtime/Attention/Plans/Merge.h"

namespace kiln::warm {

using attention::Module;

/// After a failure no more are started.
static void obtainAll(const std::vector<Module> &modules, const kiln_warm_options &options,
                      const std::function<kiln_image(const Module &)> &obtain) {
  std::atomic<size_t> next = 0;
  std::mutex mutex;
  size_t done = 0;
  const auto work = [&] {
    try {
      for (size_t index = 0; (index = next++) < modules.size();) {
        const kiln_image image = obtain(modules[index]);
        const std::scoped_lock lock(mutex);
        if (options.progress)
          options.progress(options.user, &image, ++done, modules.size());
      }
    } catch (...) {
      next = modules.size();
      throw;
    }
  };

  const size_t jobs = attention::atLeast("jobs", options.jobs, 0) > 0
                          ? options.jobs
                          : openDevice({KILN_DEVICE_CPU, 0}).workers();
  std::vector<std::future<void>> workers(std::min(jobs, modules.size()));
  for (auto &worker : workers)
    worker = std::async(std::launch::async, work);
  for (auto &worker : workers)
    worker.get();
}

void load(const Needs &needs, kiln_device device, const kiln_warm_options &options) {
  const Target target = targetOf(device);
  obtainAll(needs.modules(), options,
            [&](const Module &module) { return attention::obtainModule(module, device, target); });
  // On this thread, whose context is the one that they are loaded in.
  for (const auto &[configuration, each] : needs.attends)
    const attention::ForwardPlan plan(each, attention::Lookup::Remembered);
  for (const kiln_append_options &each : needs.appends)
    const attention::AppendPlan plan(each);
  for (const kiln_merge_options &each : needs.merges)
    const attention::MergePlan plan(each);
}

void fillBundle(const std::vector<Module> &modules, std::string_view target,
                const kiln_warm_options &options) {
  obtainAll(modules, options, [&](const Module &module) {
    return addWithSuccessors(module, target, options.bundle);
  });
}

kiln_image addWithSuccessors(const Module &module, std::string_view target,
                             const std::filesystem::path &bundle) {
  std::vector<kiln_image> added;
  for (const Module &successor : attention::successorsOf(module))
    for (const Module &each : counterpartsOf(successor, targetNamed(target, "target")))
      added.push_back(attention::addModuleToBundle(each, target, bundle));
  return added.front();
}

} // namespace kiln::warm
