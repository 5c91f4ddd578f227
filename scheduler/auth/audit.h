// Writes the audit log. An entry is part of the open batch, and so of the same commit as the act.
#pragma once

#include <map>
#include <string>
#include <tuple>

#include "scheduler/auth/caller.h"
#include "scheduler/config/config.h"
#include "scheduler/engine/engine.h"

namespace muster::scheduler {

// The fields of an AuditEntry that say what was done.
struct Act {
  std::string action;
  std::string subject = {};
  std::string detail = {};
  std::string owner = {};
};

void Audit(Engine& engine, const Caller& caller, Act act);
// Does nothing if the job is the caller's own.
void AuditIfOthers(Engine& engine, const Caller& caller, const pb::JobRecord& job, std::string action,
                   std::string detail = "");
// Notes which of the keys that grant rights differ from when this was last called, even before a restart.
Status AuditRights(Engine& engine, const Caller& caller, const Config& config);

// Reading a log or a file takes many calls, which get one entry every ten minutes.
class AuditThrottle {
 public:
  bool IsDue(const Caller& caller, const std::string& action, const std::string& job, Millis now);
  // Undoes IsDue, if there was nothing to look at.
  void Forget(const Caller& caller, const std::string& action, const std::string& job) {
    quiet_until_.erase({caller.user, action, job});
  }

 private:
  std::map<std::tuple<std::string, std::string, std::string>, Millis> quiet_until_;
};

}  // namespace muster::scheduler
