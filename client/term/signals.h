#pragma once

#include <csignal>
#include <initializer_list>

#include "common/os/files.h"

namespace muster::cli {

// Signals as something to read, so that none can fall between a request and its answer. Make it before any
// thread. Under nohup, HUP stays ignored.
class Signals {
 public:
  Signals(std::initializer_list<int> numbers);
  Signals(const Signals&) = delete;
  Signals& operator=(const Signals&) = delete;
  ~Signals() { Release(); }

  [[nodiscard]] int fd() const { return fd_.get(); }
  // 0 if none has come.
  int Take();
  // The next one has its usual effect.
  void Release();

 private:
  sigset_t set_{};
  Fd fd_;
};

}  // namespace muster::cli
