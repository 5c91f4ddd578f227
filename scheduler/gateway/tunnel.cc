#include "scheduler/gateway/tunnel.h"

#include "common/base/step_limits.h"

namespace muster::scheduler {

static_assert(Tunnel::kMaxSendBytes <= kMaxExchangeBytes);

void Tunnel::Connect(uint32_t number, const Done& done) {
  pb::StartStepRequest request;
  request.set_job(std::to_string(port_.job));
  request.mutable_command()->add_args("forward");
  request.mutable_command()->set_port(number);
  request.mutable_command()->set_input(true);
  pb::Step& step = *request.mutable_step();
  step.set_kind(pb::Step::STREAM);
  step.set_name("forward");
  step.set_attended(true);
  step.mutable_shape()->add_include(port_.position);
  step.mutable_shape()->set_nodes(1);
  step.mutable_shape()->set_tasks(1);
  step.mutable_shape()->set_overlap(true);
  const Status asked = StartStep(call_, request, [this, done](const Result<pb::StartStepResponse>& started) {
    if (!started.ok()) return done(started.error());
    step_ = started->ref();
    done({});
  });
  if (!asked.ok()) done(asked);
}

void Tunnel::Exchange(const pb::Exchange& exchange, const Reply<pb::ExchangeResult>& reply) {
  if (is_closed_) return reply(Error{ErrorCode::kInterrupted, "the connection is closed"});
  pb::ExchangeStepRequest request;
  *request.mutable_step() = step_;
  *request.mutable_exchange() = exchange;
  if (const Status asked = ExchangeStep(call_, request, reply); !asked.ok()) reply(asked.error());
}

void Tunnel::Send(std::string bytes, const Done& done) {
  pb::Exchange exchange;
  exchange.set_input_offset(sent_);
  exchange.set_input(bytes);
  Exchange(exchange, [this, bytes = std::move(bytes), done](const Result<pb::ExchangeResult>& result) {
    if (!result.ok() || result->input_closed())
      return done(Error{ErrorCode::kFailed, "the job has closed the connection"});
    if (!result->delivered() || result->input_offset() < sent_ + bytes.size()) return Send(bytes, done);
    sent_ += bytes.size();
    done({});
  });
}

void Tunnel::Receive(const Received& received) {
  pb::Exchange exchange;
  exchange.set_output_offset(received_);
  Exchange(exchange, [this, received](Result<pb::ExchangeResult> result) {
    if (!result.ok()) return received("");
    if (result->output().empty() && !result->output_ends()) return Receive(received);
    received_ += result->output().size();
    received(std::move(*result->mutable_output()));
  });
}

void Tunnel::Close() {
  if (std::exchange(is_closed_, true) || step_.job().empty()) return;
  pb::SignalStepRequest request;
  *request.mutable_step() = step_;
  // It fails if the step has ended already.
  (void)SignalStep(call_, request, [](const Result<pb::SignalStepResponse>&) {});
}

}  // namespace muster::scheduler
