#include "nodeagent/upkeep/rebooter.h"

#include "common/base/format.h"
#include "common/logging/logging.h"
#include "nodeagent/contract/run_capture.h"

namespace muster::agent {

void Rebooter::Obey(const pb::RebootOrder& order) {
  if (std::exchange(id_, order.id()) == order.id()) return result_ ? report_(*result_) : void();
  result_.reset();
  if (config_.reboot_command.empty()) return Answer("its agent has no reboot_command");
  net::RunOn(
      worker_, loop_, [this, order] { return RunCommandOnce(order); },
      [this](const std::string& failure) {
        Answer(failure);
        if (!failure.empty() || result_.value().stays_up()) return;
        log::Info("rebooting, by the scheduler's order");
        net::RunOn(
            worker_, loop_,
            [this] {
              return RunSiteCommand(config_.reboot_command, {{"MUSTER_NODE", config_.name}},
                                    std::chrono::minutes(5));
            },
            [this](const std::string& error) {
              if (!error.empty()) Answer("its reboot_command failed: " + error);
            });
      });
}

// The command may restart this agent, as an upgrade of its package does.
std::string Rebooter::RunCommandOnce(const pb::RebootOrder& order) const {
  if (order.command().empty()) return "";
  const std::string path = RebootNote(config_);
  const std::string begun = Format("{} begun", order.id());
  const std::string done = Format("{} done", order.id());
  const auto note = ReadFile(path, 1024);
  if (note.ok() && *note == done) return "";
  if (note.ok() && *note == begun) return "its agent was restarted while the command ran";
  if (const Status noted = ReplaceFile(path, begun); !noted.ok()) return noted.error().message;
  const std::string failure =
      RunSiteCommand(order.command(), {{"MUSTER_NODE", config_.name}}, std::chrono::hours(1));
  if (!failure.empty()) return "the command failed: " + failure;
  const Status noted = ReplaceFile(path, done);
  return noted.ok() ? "" : noted.error().message;
}

void Rebooter::Answer(const std::string& error) {
  pb::RebootResult& result = result_.emplace();
  result.set_id(id_);
  result.set_error(error);
  result.set_stays_up(config_.reboot_command == kNoReboot);
  report_(result);
}

}  // namespace muster::agent
