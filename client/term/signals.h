// Receives signals through a file descriptor (signalfd).
#pragma once

#include <csignal>
#include <initializer_list>

#include "common/os/files.h"

namespace muster::cli {

// Blocks the given signals and makes them readable on fd(), so that none can end the process between a
// request and its answer. Create it before starting any thread. Under nohup, SIGHUP stays ignored.
class Signals {
 public:
  Signals(std::initializer_list<int> numbers);
  Signals(const Signals&) = delete;
  Signals& operator=(const Signals&) = delete;
  ~Signals() { Release(); }

  [[nodiscard]] int fd() const { return fd_.get(); }
  // Returns the number of a pending signal, or 0 if none is pending. Does not block.
  int Take();
  // Discards pending signals, and unblocks the signals that this object has blocked.
  void Release();

 private:
  sigset_t set_{};
  Fd fd_;
};

}  // namespace muster::cli
