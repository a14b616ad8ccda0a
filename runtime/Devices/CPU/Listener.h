// What one launch on the CPU prints, and the first of its assertions that fails.
#pragma once

#include <bit>
#include <cstdio>
#include <mutex>
#include <thread>
#include <utility>

#include "cache/Image.h"
#include "runtime/Support/Error.h"

namespace kiln {

class alignas(64) Listener : public CpuHost {
public:
  Listener() {
    receive = [](CpuHost *host, Message message, int64_t word) {
      static_cast<Listener *>(host)->hear(message, word);
    };
  }

  void raiseAnyFailure() const {
    if (!failure.empty())
      refuse("{}", failure);
  }

private:
  void hear(Message message, int64_t word) {
    thread_local std::string text;
    switch (message) {
    case kCharacter:
      return text.push_back(static_cast<char>(word));
    case kInteger:
      text += std::to_string(word);
      return;
    case kFloat:
      text += fmt::to_string(std::bit_cast<float>(static_cast<uint32_t>(word)));
      return;
    case kPrint:
      std::puts(std::exchange(text, {}).c_str());
      std::fflush(stdout);
      return;
    case kFail:
      std::call_once(hasFailed, [&] { failure = text; });
      return text.clear();
    case kYield: // The thread that this one waits for may need its processor.
      return std::this_thread::yield();
    }
  }

  std::once_flag hasFailed;
  std::string failure;
};

} // namespace kiln
