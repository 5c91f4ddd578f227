// Reads what NVIDIA's container toolkit says a container needs for its GPUs, from the toolkit's CDI spec.
// Podman 4 refuses a whole spec for one key that it does not know, so Muster passes the parts on itself.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "common/base/result.h"
#include "proto/job.pb.h"

namespace muster::agent {

struct ContainerEdits {
  struct Hook {
    // An OCI stage, such as "createContainer".
    std::string stage;
    std::string path;
    std::vector<std::string> args;
    std::vector<std::string> env;

    bool operator==(const Hook&) const = default;
  };
  // From the path in the container to that on the host.
  std::map<std::string, std::string> devices = {};
  std::vector<pb::Mount> mounts = {};
  std::map<std::string, std::string> env = {};
  std::vector<Hook> hooks = {};
};

// Of the spec in `bytes`, which are those of `file`. Nullopt if it is not for NVIDIA's GPUs. `gpus` is as
// below.
Result<std::optional<ContainerEdits>> ParseCdiEdits(std::string_view bytes, const std::string& file,
                                                    const std::map<std::string, std::string>& gpus);

// `gpus` maps each GPU's UUID to its name in specs that have no UUIDs. Of the specs in `dirs`, takes the
// first that has all these GPUs, and whose files exist.
Result<ContainerEdits> ReadCdiEdits(const std::map<std::string, std::string>& gpus,
                                    const std::vector<std::string>& dirs = {"/var/run/cdi", "/etc/cdi"});

}  // namespace muster::agent
