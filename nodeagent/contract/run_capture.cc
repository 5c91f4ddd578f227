#include "nodeagent/contract/run_capture.h"

#include <unistd.h>

#include <array>
#include <csignal>

#include "common/base/text.h"

#include "common/base/format.h"
#include "common/os/process.h"

namespace muster::agent {

Result<RunResult> RunAndCapture(const std::vector<std::string>& args, Millis timeout) {
  constexpr size_t kKeptBytes = size_t{1} << 20;
  MUSTER_ASSIGN(Pipe output, MakePipe());
  MUSTER_ASSIGN(Pipe status, MakePipe());
  MUSTER_ASSIGN(Pipe hold, MakePipe());
  // The agent reaps no children, so a shell tells the exit code. It then stays, and with it the group's
  // number.
  std::vector<std::string> words = {"/bin/sh", "-c",
                                    R"("$@" 3>&- </dev/null; echo $? >&3; exec >&- 2>&-; read -r _)", "sh"};
  words.insert(words.end(), args.begin(), args.end());
  MUSTER_ASSIGN(
      const pid_t pid,
      SpawnDetached(words, {hold.read.get(), output.write.get(), output.write.get(), status.write.get()},
                    true));
  output.write.Close();
  status.write.Close();
  RunResult captured;
  std::array<char, 16384> buffer{};
  const auto take = [&](Millis wait) {
    const ssize_t size =
        AwaitReadable(output.read.get(), wait) ? read(output.read.get(), buffer.data(), buffer.size()) : 0;
    captured.output.append(buffer.data(), std::max<ssize_t>(size, 0));
    if (captured.output.size() > 2 * kKeptBytes) captured.output.erase(0, kKeptBytes);
    return size > 0;
  };
  const auto deadline = std::chrono::steady_clock::now() + timeout;
  // It may close its output and run on.
  for (Millis rest{}; !AwaitReadable(status.read.get(), rest) && std::chrono::steady_clock::now() < deadline;)
    rest = Millis(take(Millis(50)) ? 0 : 10);
  const ssize_t size = AwaitReadable(status.read.get(), Millis(0))
                           ? read(status.read.get(), buffer.data(), buffer.size())
                           : -1;
  if (size >= 0)
    captured.exit_code =
        static_cast<int>(ParseDigits(Trim({buffer.data(), static_cast<size_t>(size)})).value_or(128));
  if (size != 0) kill(-pid, SIGKILL);
  for (int rounds = 0; rounds < 64 && take(Millis(0));) ++rounds;
  return captured;
}

std::string RunSiteCommand(const std::string& command, const Environment& variables, Millis timeout) {
  constexpr size_t kWidth = 200;
  std::vector<std::string> args = {"/usr/bin/env"};
  for (const auto& [name, value] : variables) args.push_back(Format("{}={}", name, value));
  args.insert(args.end(), {"/bin/sh", "-c", command});
  const auto run = RunAndCapture(args, timeout);
  if (!run.ok()) return Printable(run.error().message);
  if (!run->exit_code) return "it did not end within " + FormatDuration(timeout);
  if (run->exit_code == 0) return "";
  const std::string_view last = Split(Trim(run->output), '\n').back();
  return last.empty() ? Format("it exited with code {}", *run->exit_code) : Shorten(Printable(last), kWidth);
}

}  // namespace muster::agent
