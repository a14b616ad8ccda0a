// Continuous batching: requests come and go, and each step takes some tokens of every one.
#pragma once

#include <algorithm>
#include <numeric>
#include <random>
#include <vector>

namespace serve {

constexpr int kMaxBatch = 8, kMaxTokens = 256, kMaxLength = 1024, kPageSize = 16;
constexpr int kMaxPages = kMaxLength / kPageSize, kPoolPages = kMaxBatch * kMaxPages;

struct Request {
  int id, prompt, length;
  int cached = 0, fresh = 0; ///< Tokens that earlier steps have taken, and that this one takes.
  std::vector<int32_t> pages = {};
};

class Scheduler {
public:
  Scheduler() : freePages(kPoolPages) {
    std::iota(freePages.begin(), freePages.end(), 0);
    std::ranges::shuffle(freePages, random);
  }

  /// A long prompt comes in chunks, beside the others' single tokens.
  const std::vector<Request> &next() {
    std::erase_if(running, [&](Request &request) {
      request.cached += request.fresh;
      if (request.cached == request.length)
        freePages.insert(freePages.end(), request.pages.begin(), request.pages.end());
      return request.cached == request.length;
    });
    if (running.empty() || (running.size() < kMaxBatch && random() % 16 == 0)) {
      const int prompt = 1 + static_cast<int>(random() % (random() % 8 == 0 ? 900 : 60));
      running.push_back({arrivals++, prompt, prompt + static_cast<int>(random() % 120)});
    }

    int spare = kMaxTokens - static_cast<int>(running.size());
    for (Request &request : running) {
      request.fresh = std::clamp(request.prompt - request.cached, 1, 1 + spare);
      spare -= request.fresh - 1;
      while (std::ssize(request.pages) * kPageSize < request.cached + request.fresh) {
        request.pages.push_back(freePages.back());
        freePages.pop_back();
      }
    }
    return running;
  }

private:
  std::mt19937 random; // NOLINT(bugprone-random-generator-seed): every run is to be the same.
  std::vector<int32_t> freePages;
  std::vector<Request> running;
  int arrivals = 0;
};

} // namespace serve
