// The process of a step that serves SFTP, version 3, on its stdin and stdout. It needs nothing of an image.
#pragma once

#include <string>
#include <vector>

#include "common/base/result.h"
#include "proto/supervisor.pb.h"

namespace muster::supervisor {

// Makes muster-supervisor run ServeSftp.
inline constexpr std::string_view kSftpFlag = "--sftp";

std::vector<std::string> SftpCommand(const pb::ExecEnvironment& exec_env);
// Serves until its input ends. Unless `container_pid` is "0", it first enters that container.
Status ServeSftp(const std::string& container_pid, const std::string& work_dir);

}  // namespace muster::supervisor
