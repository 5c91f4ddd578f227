#include "client/render/health_text.h"

#include <cmath>

#include "client/term/terminal.h"
#include "common/base/format.h"
#include "common/base/text.h"
#include "common/base/timestamps.h"
#include "common/base/units.h"
#include "joblog/log_lines.h"

namespace muster::cli {
namespace {

std::string FailedOutputText(const pb::Failure& failure) {
  const std::string& output = failure.traceback().empty() ? failure.log_tail() : failure.traceback();
  if (output.empty()) return "";
  std::string whose = failure.has_rank() ? Format("rank {}", failure.rank()) : "a rank that waited";
  if (failure.reason() == pb::Reason::LAUNCH_FAILED) whose = "preparing " + failure.replica();
  if (failure.has_worker()) whose = Format("worker {}, below {},", failure.worker(), whose);
  std::string text =
      Format("{} of {} in attempt {}:\n", failure.traceback().empty() ? "last lines" : "traceback", whose,
             failure.attempt());
  for (const std::string_view line : Split(output, '\n'))
    text += "  " + CleanLine(line, Colour::kDrop) + "\n";
  return text;
}

}  // namespace

std::string VerdictText(const pb::Failure& failure, bool with_output) {
  Table table;
  const std::string fault =
      failure.fault() == pb::Fault::GPU ? "GPU" : Lower(pb::Fault::Value_Name(failure.fault()));
  const std::string known_as = failure.signature().empty() ? "" : Format(" ({})", failure.signature());
  for (const auto& [label, text] :
       {std::pair<std::string, std::string>("at fault",
                                            failure.fault() == pb::Fault::UNKNOWN ? "" : fault + known_as),
        {"peers", failure.followers()},
        {"done", failure.action()},
        {"try", failure.advice()}}) {
    if (!text.empty()) table.Add({{label, Style::kDim}, text});
  }
  return (with_output ? FailedOutputText(failure) : "") + table.Text();
}

std::string StacksText(const pb::Stacks& stacks) {
  std::string text = Format("taken at {}\n", FormatLocal(stacks.taken_at()));
  bool any_spied = false;
  for (const pb::Stacks::Group& group : stacks.groups()) {
    const pb::Stack& stack = group.stack();
    const bool is_odd = stacks.has_odd() && stacks.odd().worker() == stack.worker();
    text += Format("\nrank{} {} on {}{}{}{}:\n", group.count() > 1 ? "s" : "", group.workers(), group.nodes(),
                   group.count() > 1 ? "" : Format(", process {}", stack.pid()),
                   stack.stopped() ? ", stopped by a signal" : "", is_odd ? ", the odd one" : "");
    for (const std::string& frame : stack.frames()) text += "  " + Printable(frame) + "\n";
    if (stack.depth() > 0) text += Format("  with {} bytes on its stack\n", stack.depth());
    any_spied |= stack.from_py_spy();
  }
  text += "\n";
  if (stacks.more_groups() > 0) text += Format("and {} more\n", stacks.more_groups());
  for (const pb::BrokenLink& link : stacks.broken_links())
    text += Format("{} cannot reach {}: {}\n", link.from(), link.to(), Printable(link.error()));
  if (!stacks.silent_nodes().empty())
    text += Format("no answer from {}\n", Join(stacks.silent_nodes(), ", "));
  if (stacks.groups().empty()) return text + "no process was found\n";
  return any_spied ? std::string(Trim(text)) + "\n" : text + "Python's frames need py-spy on the nodes\n";
}

std::string GoodputText(const pb::Goodput& goodput) {
  const bool has_gpus = goodput.starting_gpu_s() + goodput.running_gpu_s() + goodput.lost_gpu_s() > 0;
  const std::vector<std::pair<double, const char*>> parts = {
      {has_gpus ? goodput.running_gpu_s() : goodput.running_s(), "running"},
      {has_gpus ? goodput.starting_gpu_s() : goodput.starting_s(), "starting"},
      {has_gpus ? goodput.hung_gpu_s() : goodput.hung_s(), "hung"},
      {has_gpus ? goodput.lost_gpu_s() : goodput.lost_s(), "lost"}};
  double all = 0;
  std::vector<std::string> words;
  for (const auto& [seconds, word] : parts) {
    all += seconds;
    if (seconds > 0)
      words.push_back(Format("{} {}", FormatDuration(Millis(static_cast<int64_t>(1000 * seconds))), word));
  }
  return all == 0 ? ""
                  : Format("{:.0f}%{}: {}", 100 * parts[0].first / all, has_gpus ? " of its GPU time" : "",
                           Join(words, ", "));
}

std::string RecoveriesText(const google::protobuf::RepeatedPtrField<pb::Recovery>& recoveries) {
  if (recoveries.empty()) return "";
  const auto text = [](double seconds) {
    return seconds < 60 ? Format("{:.2f}s", seconds)
                        : FormatDuration(std::chrono::seconds(std::lround(seconds)));
  };
  Table table({"RECOVERY", "NOTICING", "STOPPING", "PLACING", "PREPARING", "LOADING", "FIRST STEP"});
  for (const pb::Recovery& each : recoveries) {
    table.Add({Format("to attempt {}", each.attempt()), text(each.noticing_s()), text(each.stopping_s()),
               text(each.placing_s()), text(each.preparing_s()), text(each.loading_s()),
               each.has_first_step_s() ? text(each.first_step_s()) : "-"});
  }
  return "\n" + table.Text();
}

std::string SaveAdviceText(const pb::SaveAdvice& advice) {
  const auto text = [](double seconds) {
    return FormatDuration(std::chrono::seconds(std::lround(std::ceil(seconds))));
  };
  return Format(
      "save about every {}: a checkpoint takes {:.1f}s, and a job on this many nodes meets a fault every {}",
      text(advice.interval_s()), advice.save_s(), text(advice.fault_every_s()));
}

}  // namespace muster::cli
