// Answers the questions of `muster doctor`, without holding up the agent's loop.
#pragma once

#include "common/net/event_loop.h"
#include "nodeagent/config/config.h"
#include "proto/doctor.pb.h"

namespace muster::agent {

class DoctorProbe {
 public:
  // It must live until the process ends.
  DoctorProbe(net::EventLoop& loop, const Config& config, std::string driver,
              std::function<void(pb::ExamResult)> send);

  void Examine(const pb::Exam& exam);

 private:
  struct OpenPort {
    Port port;
    Fd listener;
  };

  Status OpenPorts(const std::string& address);

  net::EventLoop& loop_;
  const Config& config_;
  std::string driver_;
  std::function<void(pb::ExamResult)> send_;
  std::vector<OpenPort> open_;
  net::Timer closing_;
  int under_way_ = 0;
};

}  // namespace muster::agent
