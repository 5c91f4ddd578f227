// The real scheduler, from its API's methods and agents' connections down to its store, on a simulated host
// that can crash. Its logs and blobs are real files.
#pragma once

#include "scheduler/daemon/scheduler.h"
#include "tests/simulator/connection.h"
#include "tests/simulator/executor.h"
#include "tests/simulator/standby.h"
#include "tests/simulator/truth.h"

namespace muster::sim {

class Scheduler {
 public:
  enum class Endpoint { kControl, kLogs };

  // `config.state_dir` must not exist.
  Scheduler(Timeline& time, Truth& truth, scheduler::Config config, bool has_standby, bool trace);
  ~Scheduler();

  // Null while the scheduler is down.
  std::shared_ptr<Connection> Accept(const std::string& node, Endpoint endpoint);
  void Receive(Connection& connection, const std::string& message);
  void OnHangUp(Connection& connection);

  // Calls a method of the API. There is no answer if the scheduler is down, or crashes first.
  template <typename Services, typename Request, typename Response>
  void Call(scheduler::Method<Services, Request, Response>* method, const scheduler::Caller& caller,
            const Request& request, const std::type_identity_t<scheduler::Reply<Response>>& answer) {
    const scheduler::Reply<Response> reply = [this, answer](Result<Response> response) {
      time_.After(Millis(0), [answer, response = std::move(response)] { answer(response); });
      MaybeCrash();
    };
    Run([&] {
      const Status called = method({std::get<Services>(process_->parts.api), caller}, request, reply);
      if (!called.ok()) reply(called.error());
    });
  }
  // Whom the scheduler takes the holder of this token for. The scheduler must be up.
  [[nodiscard]] Result<scheduler::Caller> Identify(const std::string& token) const;

  // At a random point of one of the next batches: before or after its write, or between its sends.
  void CrashSoon(Millis outage);
  void CancelCrash() { coming_outage_.reset(); }
  void JumpClock(Millis by) { clock_error_ += by; }
  void BackUp() { backup_.emplace(contents_, truth_.disk); }
  // Stops the scheduler at once, and starts it again from the backup.
  void Restore(Millis outage);
  // Compares the standby with the store, and the blobs with what the store names.
  void CheckCopies();

  [[nodiscard]] bool is_up() const { return process_ != nullptr; }
  [[nodiscard]] const core::State& state() const { return process_->engine.uncommitted(); }
  [[nodiscard]] const scheduler::Config& config() const { return config_; }
  [[nodiscard]] int64_t WallMicros() const { return time_.WallMicros(clock_error_); }
  // Of all events that it has stored.
  [[nodiscard]] size_t digest() const { return digest_; }

 private:
  // All that a crash destroys.
  struct Process {
    explicit Process(Scheduler& host);

    Executor loop;
    store::Store store;
    scheduler::DiskGuard disk;
    scheduler::Engine engine;
    // The simulator's observer comes before those that send messages.
    bool is_observed;
    scheduler::Scheduler parts;
  };
  // Thrown through the scheduler's own code, so that it stops wherever it is.
  struct Crash {};

  store::Store OpenStore();
  void Boot(uint64_t boot);
  // Runs the scheduler's code, if the scheduler is up.
  void Run(const net::Task& task);
  void MaybeCrash();
  void Stop(Millis outage);
  void OnCommit(const scheduler::Committed& committed, const core::Effects& effects);
  void Trace(const pb::Event& event);

  Timeline& time_;
  Truth& truth_;
  scheduler::Config config_;
  bool trace_;
  Contents contents_;
  std::optional<std::pair<Contents, Disk>> backup_;
  // Null if the scheduler runs alone.
  std::unique_ptr<Standby> standby_;
  Millis clock_error_{};
  std::unique_ptr<Process> process_;
  std::vector<std::weak_ptr<Connection>> connections_;
  std::optional<Millis> coming_outage_;
  uint64_t boots_ = 0;
  size_t digest_ = 0;
};

}  // namespace muster::sim
