// A file that gets a copy of a process's output, as with --output. A FileThread writes it with the user's
// rights, so no call waits long. What a full disk refuses is written once there is room.
#pragma once

#include "nodeagent/supervisor/file_thread.h"
#include "nodeagent/supervisor/job_user.h"

namespace muster::supervisor {

class OutputFile {
 public:
  struct Target {
    std::string path;
    bool truncate;
    mode_t umask;
  };

  // If the file does not open within a second, a later failure shows in Failure().
  static Result<OutputFile> Open(const JobUser& job_user, const Target& target);

  // Several processes may share the file. The bytes of one call stay together in it.
  void Write(std::string_view bytes);
  // Whether so much is waiting for a slow disk that the process must wait too.
  [[nodiscard]] bool is_behind() const;
  // Has the rest written, and the file closed.
  void Close();
  [[nodiscard]] bool AwaitClosed(Millis patience) const { return thread_.AwaitIdle(patience); }
  // Why the file lacks output for good. Empty if it does not.
  [[nodiscard]] std::string Failure() const;

 private:
  struct Shared;

  OutputFile(FileThread thread, std::shared_ptr<Shared> shared)
      : thread_(std::move(thread)), shared_(std::move(shared)) {}

  FileThread thread_;
  std::shared_ptr<Shared> shared_;
};

}  // namespace muster::supervisor
