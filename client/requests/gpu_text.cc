#include "client/requests/gpu_text.h"

#include <set>

#include "common/base/format.h"
#include "common/base/text.h"

namespace muster::client {

std::string JobsOn(const pb::Node::Device& gpu) {
  std::vector<std::string> jobs;
  for (const auto& tenant : gpu.tenants()) jobs.push_back(Format("{} ({})", tenant.job(), tenant.share()));
  return jobs.empty() ? gpu.job() : Join(jobs, ", ");
}

std::string UsersOn(const pb::Node::Device& gpu) {
  std::set<std::string> users = {gpu.user()};
  for (const auto& tenant : gpu.tenants()) users.insert(tenant.user());
  return Join(users, ", ");
}

std::string RemarkOn(const pb::Node::Device& gpu) {
  const std::string& cause = gpu.reading().throttled_by();
  // A healthy GPU reaches its power limit whenever it works hard.
  if (cause.empty() || cause == "its power limit") return gpu.reason();
  return Format("{}{}slowed to {} MHz by {}", gpu.reason(), gpu.reason().empty() ? "" : "; ",
                gpu.reading().clock_mhz(), cause);
}

}  // namespace muster::client
