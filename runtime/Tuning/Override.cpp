#include "runtime/Tuning/Override.h"

#include <mutex>

#include "cache/Key.h"
#include "runtime/Support/Error.h"
#include "runtime/Support/PerProcess.h"
#include "runtime/Support/Settings.h"

namespace kiln::tuning {
namespace {

struct Subject {
  Request request;
  kiln_device device;
  std::optional<Choice> choice; ///< None for the table's.
  bool taken = false;
};

struct State {
  std::mutex mutex;
  std::optional<std::map<std::string, Subject>> subjects; ///< None outside a search.
};

/// Calls `action` on the subjects, under their lock.
auto locked(auto action) {
  auto &state = perProcess<State>();
  const std::scoped_lock lock(state.mutex);
  return action(state.subjects);
}

std::string nameOf(const Request &request) { return Key(request, {}).requestName(); }

/// Nothing outside a search.
std::optional<Request> takeOverride(const Request &request, kiln_device device) {
  return locked([&](auto &subjects) -> std::optional<Request> {
    if (!subjects)
      return std::nullopt;
    Subject &subject = subjects->emplace(nameOf(request), Subject{request, device}).first->second;
    subject.taken = true;
    return subject.choice ? subject.choice->appliedTo(request) : request;
  });
}

} // namespace

kiln_image obtainTuned(const Request &request, kiln_device device) {
  if (const auto onTrial = takeOverride(request, device))
    return obtainImage(*onTrial);

  const std::string bundle = kBundle.value();
  const Choices saved = bundle.empty() ? Choices(tuningFolder()) : Choices::ofBundle(bundle);
  const auto choice = saved.find(request);
  try {
    return obtainImage(choice ? choice->appliedTo(request) : request);
  } catch (const Failure &failure) {
    if (!choice || failure.status != KILN_ERROR_SOURCE)
      throw;
    fail(failure.status, "{}\nnote: the schedule is that of {}; delete the file", failure.what(),
         saved.pathOf(request).string());
  }
}

Override::Override() {
  locked([](auto &subjects) {
    if (subjects)
      refuse("trial: this process is tuning already");
    subjects.emplace();
  });
  unsettle();
}

Override::~Override() {
  locked([](auto &subjects) { subjects.reset(); });
  unsettle();
}

std::vector<Request> Override::requests() const {
  return locked([](auto &subjects) {
    std::vector<Request> requests;
    for (const auto &[name, subject] : *subjects)
      requests.push_back(subject.request);
    return requests;
  });
}

kiln_device Override::deviceOf(const Request &request) const {
  return locked([&](auto &subjects) { return subjects->at(nameOf(request)).device; });
}

void Override::set(const Request &request, const std::optional<Choice> &choice) {
  locked([&](auto &subjects) {
    Subject &subject = subjects->at(nameOf(request));
    subject.choice = choice;
    subject.taken = false;
  });
  unsettle();
}

bool Override::wasTaken(const Request &request) const {
  return locked([&](auto &subjects) { return subjects->at(nameOf(request)).taken; });
}

} // namespace kiln::tuning
