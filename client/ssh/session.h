// One SSH connection, on which commands run as root.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "client/ssh/target.h"
#include "common/base/result.h"
#include "common/os/files.h"
#include "proto/admin_output.pb.h"

struct ssh_session_struct;
struct ssh_callbacks_struct;

namespace muster::ssh {

// Asks the user for a password or passphrase. Returns nullopt if there is nobody to ask.
using Ask = std::function<std::optional<std::string>(const std::string& prompt)>;

class Session {
 public:
  struct Output {
    int status = -1;
    std::string out;
    std::string errors;
  };

  explicit Session(Ask ask);
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  ~Session();

  // Connects, checks the host's key, signs in, and finds out how to become root.
  Status Open(const pb::SshOrder& order);
  // Runs `script`, one line for sh, with `input` as its stdin. An error means that the script never ran, or
  // that the connection broke; the script's own failure is in Output::status.
  Result<Output> RunAsRoot(const std::string& script, std::string_view input = {});
  // This end's IP address. Empty if the connection goes through a proxy.
  [[nodiscard]] std::string LocalAddress() const;

 private:
  Status Configure(const pb::SshOrder& order);
  Status ConfigureAs(Target target);
  Status Set(int option, const std::string& value);
  Status CheckHostKey(const pb::SshOrder& order);
  Status SignIn();
  bool AnswerQuestions(const std::string& user);
  Status FindWayToRoot();
  Result<Output> Run(const std::string& command, std::string_view input);
  [[nodiscard]] std::string Option(int which) const;
  [[nodiscard]] Error Trouble(const std::string& what, std::string hint = "") const;

  Ask ask_;
  std::unique_ptr<ssh_callbacks_struct> callbacks_;
  ssh_session_struct* session_;
  // Absent on a host without OpenSSH's client, where libssh reads the configuration itself.
  std::optional<Target> target_;
  // The keys of `target_`, as a known_hosts file for libssh.
  Fd known_hosts_;
  // The prefixes of each command and of its input: the call of sudo, and the password. Empty where not
  // needed.
  std::string sudo_;
  std::string sudo_input_;
};

}  // namespace muster::ssh
