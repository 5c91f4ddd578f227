#include "nodeagent/watch/stack.h"

#include <cstdlib>

#include "common/base/format.h"
#include "common/base/text.h"
#include "nodeagent/contract/processes.h"
#include "nodeagent/contract/run_capture.h"

namespace muster::agent {
namespace {

using supervisor::ProcessFacts;
using supervisor::ReadProcess;
using supervisor::ReadProcFile;

constexpr int kMostFrames = 30;
constexpr size_t kFrameWidth = 200;

void AddFrame(pb::Stack& stack, std::string_view frame) {
  if (stack.frames_size() < kMostFrames) stack.add_frames(Shorten(Printable(Trim(frame)), kFrameWidth));
}

// Each thread has a heading such as `Thread 4242 (idle): "MainThread"`, and then its frames, indented.
void AddPythonFrames(pid_t pid, const std::string& py_spy, pb::Stack& stack) {
  const auto dump = RunAndCapture({py_spy, "dump", "--nonblocking", "--pid", std::to_string(pid)},
                                  std::chrono::seconds(10));
  if (!dump.ok() || dump->exit_code != 0) return;
  pb::Stack thread;
  for (const std::string_view line : Split(dump->output, '\n')) {
    if (line.starts_with("Thread ")) {
      // Where threads have no names, the main one comes last.
      if (thread.from_py_spy()) break;
      thread.clear_frames();
      thread.set_from_py_spy(line.ends_with("\"MainThread\""));
    }
    if (line.starts_with("    ")) AddFrame(thread, line);
  }
  *stack.mutable_frames() = thread.frames();
  stack.set_from_py_spy(!thread.frames().empty());
}

void AddKernelFacts(pid_t pid, const ProcessFacts& facts, pb::Stack& stack) {
  const std::string channel = ReadProcFile(pid, "wchan");
  const std::string where = channel.empty() || channel == "0" ? "" : " in " + channel;
  AddFrame(stack, Format("{} {}", facts.name,
                         facts.state == 'R'   ? "runs"
                         : facts.state == 'D' ? "waits for a device" + where
                                              : "waits" + where));
  // The call's number and arguments, the stack pointer and the program counter.
  const std::string call = ReadProcFile(pid, "syscall");
  const auto words = Split(Trim(call), ' ');
  if (words.size() < 3 || facts.stack_start == 0) return;
  stack.set_depth(facts.stack_start -
                  std::strtoull(std::string(words[words.size() - 2]).c_str(), nullptr, 16));
}

}  // namespace

pb::Stack TakeStack(pid_t pid, const std::string& py_spy) {
  pb::Stack stack;
  const ProcessFacts facts = ReadProcess(pid).value_or(ProcessFacts());
  stack.set_pid(pid);
  stack.set_stopped(facts.state == 'T' || facts.state == 't');
  if (!py_spy.empty()) AddPythonFrames(pid, py_spy, stack);
  if (!stack.from_py_spy()) AddKernelFacts(pid, facts, stack);
  return stack;
}

}  // namespace muster::agent
