// Runs Podman as the job's user. Nothing is shared with the user's own Podman, whose state a reboot or a
// logout would disturb.
#pragma once

#include "nodeagent/stage/stage_context.h"

namespace muster::stage {

class Podman {
 public:
  using Args = std::vector<std::string>;

  // Fails if the node has no Podman.
  static Result<Podman> Start(StageContext& context);

  // For temporary files. It goes with the replica.
  [[nodiscard]] const std::string& dir() const { return dir_; }
  // Has the next commands use `store`, and also read the store `images` unless that is empty.
  Status Configure(const std::string& name, const std::string& store, const std::string& images);
  Result<StageContext::Outcome> Run(Args args, const std::string& activity = "");
  // Returns a command's output, or else an error that says "cannot `what`".
  Result<std::string> Expect(const Result<StageContext::Outcome>& outcome, const std::string& what,
                             const std::string& hint = "");

 private:
  explicit Podman(StageContext& context);

  StageContext& context_;
  std::string dir_;
  Environment environment_;
  bool uses_runc_ = false;
};

}  // namespace muster::stage
