#include "scheduler/agents/step_io_links.h"

#include <algorithm>

#include "proto/agent.pb.h"
#include "scheduler/core/orders.h"

namespace muster::scheduler {
namespace {

using namespace std::chrono_literals;

// An agent answers sooner.
constexpr Millis kPatience = 10s;
// Before a client asks again for what could not be delivered.
constexpr Millis kPause = 50ms;

}  // namespace

StepIoLinks::StepIoLinks(net::Executor& loop, Engine& engine, Millis attend_timeout)
    : loop_(loop), engine_(engine), attend_timeout_(attend_timeout), patrol_(loop) {
  StopUnattended();
}

void StepIoLinks::Accept(const std::string& node, const std::shared_ptr<net::Channel>& channel) {
  if (const auto older = std::exchange(channels_[node], channel).lock()) older->Close();
  for (auto& [serial, pending] : pending_) {
    if (pending.nodes.contains(node)) pending.deadline->Start(kPause, [this, id = serial] { Finish(id); });
  }
  channel->Open({.on_message = [this, node](std::string_view bytes) { OnReply(node, bytes); },
                 .on_close = [](const Error&) {}});
}

void StepIoLinks::Exchange(const pb::JobRecord& job, const pb::Step& step, const pb::Exchange& exchange,
                           Done done) {
  constexpr size_t kEnoughQueued = size_t{8} << 20;
  pb::StepIoRequest request;
  request.set_serial(++last_serial_);
  request.set_step(step.number());
  *request.mutable_exchange() = exchange;
  Pending& pending = pending_[request.serial()] = {std::move(done)};
  pending.asked_offset = exchange.input_offset();
  pending.result.set_input_offset(UINT64_MAX);
  pending.result.set_input_closed(true);
  pending.result.set_delivered(true);
  bool sent = false;
  for (const pb::Step::Part& part : step.parts()) {
    if (part.done()) continue;
    *request.mutable_id() = core::IdOf(job, static_cast<int>(part.position()));
    const std::string& node = job.attempt().replicas(static_cast<int>(part.position())).node();
    pending.nodes.insert(node);
    const auto channel = channels_[node].lock();
    sent = channel && channel->queued_bytes() < kEnoughQueued;
    if (!sent) break;
    channel->Send(request.SerializeAsString());
  }
  // Then it stays undelivered.
  if (!sent) pending.nodes.emplace();
  pending.deadline = std::make_unique<net::Timer>(loop_);
  pending.deadline->Start(sent ? kPatience : kPause, [this, serial = request.serial()] { Finish(serial); });
}

void StepIoLinks::OnReply(const std::string& node, std::string_view bytes) {
  pb::StepIoReply reply;
  if (!reply.ParseFromArray(bytes.data(), static_cast<int>(bytes.size()))) return;
  const auto found = pending_.find(reply.serial());
  if (found == pending_.end() || !found->second.nodes.contains(node)) return;
  Pending& pending = found->second;
  pb::ExchangeResult& part = *reply.mutable_result();
  if (!part.delivered())
    return pending.deadline->Start(kPause, [this, serial = reply.serial()] { Finish(serial); });
  pending.nodes.erase(pending.nodes.find(node));
  if (!part.input_closed()) {
    pending.result.set_input_closed(false);
    pending.result.set_input_offset(std::min(pending.result.input_offset(), part.input_offset()));
  }
  pending.result.set_output(std::move(*part.mutable_output()));
  pending.result.set_output_ends(part.output_ends());
  pending.result.set_counts_chunks(part.counts_chunks());
  if (pending.nodes.empty()) Finish(reply.serial());
}

void StepIoLinks::Finish(uint64_t serial) {
  const auto entry = pending_.extract(serial);
  Pending& pending = entry.mapped();
  if (!pending.nodes.empty()) pending.result.Clear();
  if (!pending.nodes.empty() || pending.result.input_closed())
    pending.result.set_input_offset(pending.asked_offset);
  pending.done(std::move(pending.result));
}

void StepIoLinks::StopUnattended() {
  const Millis now = loop_.Now();
  const auto seen = std::exchange(seen_, {});
  std::vector<core::SignalStep> stops;
  for (const auto& [name, node] : engine_.uncommitted().nodes) {
    for (const uint64_t job : node.jobs) {
      const pb::Attempt& attempt = engine_.uncommitted().jobs.at(job).attempt();
      for (const pb::Step& step : attempt.steps()) {
        if (!step.attended() || step.stopping()) continue;
        const auto last = seen.find({job, step.number()});
        const auto [entry, is_new] =
            seen_.emplace(std::pair(job, step.number()), last == seen.end() ? now : last->second);
        if (is_new && now - entry->second > attend_timeout_)
          stops.push_back({job, attempt.number(), step.number(), 0});
      }
    }
  }
  for (const core::SignalStep& stop : stops) MUSTER_CHECK(engine_.Apply(stop).ok());
  patrol_.Start(attend_timeout_ / 4, [this] { StopUnattended(); });
}

}  // namespace muster::scheduler
