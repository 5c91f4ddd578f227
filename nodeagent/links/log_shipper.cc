#include "nodeagent/links/log_shipper.h"

#include <fcntl.h>

#include <algorithm>

#include "common/os/process.h"
#include "joblog/log_file.h"
#include "joblog/log_frames.h"
#include "nodeagent/launch/replicas.h"

namespace muster::agent {
namespace {

constexpr size_t kWindowBytes = 4 * kSegmentBytes;

}  // namespace

LogShipper::LogShipper(net::EventLoop& loop, Link::Route route,
                       std::function<void(const std::string&)> on_finished)
    : link_(loop, std::move(route), "/agent/logs",
            {.on_open = [this] { OnOpen(); },
             .on_message = [this](std::string_view bytes) { OnAck(bytes); },
             .on_close = [](const Error&) {}}),
      on_finished_(std::move(on_finished)) {}

void LogShipper::Update(const Replica& replica) {
  const pb::ReplicaReport& report = replica.report();
  Shipment& shipment = shipments_[KeyOf(report.id())];
  shipment.ended = replica.has_ended();
  for (const pb::Process& process : report.status().processes()) {
    Track(replica, process, report.status().phase() == pb::ReplicaStatus::ENDED, shipment);
  }
  std::set<uint32_t> steps = {0};
  for (const pb::StepStatus& step : report.status().steps()) {
    steps.insert(step.number());
    for (const pb::Process& process : step.processes()) Track(replica, process, step.ended(), shipment);
  }
  std::erase_if(shipment.streams, [&](const auto& entry) { return !steps.contains(entry.first.first); });
  // Other replicas' streams wait only while the window is full, and then nothing is taken here.
  SendQueued();
  for (const pb::StepStatus& step : report.status().steps()) {
    if (step.ended() && IsShipping(KeyOf(report.id()), step.number()))
      shipment.awaited_steps.insert(step.number());
  }
}

void LogShipper::Track(const Replica& replica, const pb::Process& process, bool is_final,
                       Shipment& shipment) {
  Stream& stream = shipment.streams[{process.step(), process.rank()}];
  if (stream.path.empty()) {
    *stream.id.mutable_replica() = replica.report().id();
    stream.id.set_step(process.step());
    stream.id.set_rank(process.rank());
  }
  // The spools of a replica move when it is parked.
  if (stream.path.empty() || is_final) stream.path = replica.dir().SpoolPath(process.step(), process.rank());
  stream.final_size = process.log_bytes();
  if (!is_final || stream.stored < stream.final_size) Enqueue(stream);
}

void LogShipper::Rewind(const std::string& key) {
  for (auto& [name, stream] : shipments_[key].streams) {
    stream.stored = 0;
    stream.rewinds = stream.in_flight > 0;
    stream.runs_ahead = stream.is_discarded = false;
    Enqueue(stream);
  }
}

bool LogShipper::IsShipping(const std::string& key, uint32_t step) const {
  const auto shipment = shipments_.find(key);
  if (shipment == shipments_.end()) return true;
  const auto& streams = shipment->second.streams;
  return std::any_of(streams.lower_bound({step, 0}), streams.upper_bound({step, UINT32_MAX}),
                     [](const auto& entry) { return entry.second.is_shipping(); });
}

LogShipper::Progress LogShipper::ProgressOf(const std::string& key) const {
  const auto shipment = shipments_.find(key);
  if (shipment == shipments_.end() || !shipment->second.ended) return Progress::kShipping;
  Progress progress = Progress::kStored;
  for (const auto& [name, stream] : shipment->second.streams) {
    if (stream.is_shipping()) return Progress::kShipping;
    if (stream.stored < stream.final_size) progress = Progress::kIncomplete;
  }
  return progress;
}

LogShipper::Stream* LogShipper::Find(const pb::StreamId& id) {
  const auto shipment = shipments_.find(KeyOf(id.replica()));
  if (shipment == shipments_.end()) return nullptr;
  const auto stream = shipment->second.streams.find({id.step(), id.rank()});
  return stream == shipment->second.streams.end() ? nullptr : &stream->second;
}

void LogShipper::Enqueue(Stream& stream) {
  if (stream.is_queued || !stream.may_send()) return;
  stream.is_queued = true;
  queue_.push_back(stream.id);
}

// A spool that cannot be read has nothing to give; the replica's logs then count as incomplete.
bool LogShipper::SendChunk(Stream& stream) {
  const uint64_t offset = stream.in_flight == 0 ? stream.stored : std::max(stream.stored, stream.sent);
  const auto file = Open(stream.path, O_RDONLY);
  auto run = file.ok() ? ReadFrames(file->get(), offset, kSegmentBytes) : file.error();
  stream.runs_ahead = run.ok() && run->more;
  if (!run.ok() || run->frames.empty()) return false;
  if (stream.runs_ahead) FixMallocThresholds();
  ++stream.in_flight;
  stream.sent = run->offset + run->frames.size();
  unanswered_bytes_ += run->frames.size();
  pb::LogChunk chunk;
  *chunk.mutable_stream() = stream.id;
  if (run->offset != offset) chunk.set_gap_from(offset);
  chunk.set_offset(run->offset);
  chunk.set_frames(std::move(run->frames));
  link_.Send(chunk.SerializeAsString());
  return true;
}

void LogShipper::OnOpen() {
  unanswered_bytes_ = 0;
  for (auto& [key, shipment] : shipments_) {
    for (auto& [name, stream] : shipment.streams) {
      stream.rewinds = false;
      if (std::exchange(stream.in_flight, 0) > 0) Enqueue(stream);
    }
  }
  SendAndReport({});
}

void LogShipper::OnAck(std::string_view bytes) {
  pb::LogAck ack;
  if (!ack.ParseFromArray(bytes.data(), static_cast<int>(bytes.size()))) {
    return link_.Break(Invalid("malformed answer"));
  }
  link_.ResetBackOff();
  unanswered_bytes_ -= ack.chunk_bytes();
  if (Stream* stream = Find(ack.stream())) {
    stream->in_flight = std::max(stream->in_flight - 1, 0);
    if (!stream->rewinds) {
      stream->is_discarded |= ack.verdict() == pb::LogAck::DISCARD;
      stream->runs_ahead &= ack.verdict() == pb::LogAck::STORED;
      if (!stream->is_discarded) stream->stored = ack.stored();
    }
    stream->rewinds &= stream->in_flight > 0;
    Enqueue(*stream);
  }
  SendAndReport({KeyOf(ack.stream().replica())});
}

std::vector<std::string> LogShipper::SendQueued() {
  std::vector<std::string> drained;
  for (; link_.is_open() && !queue_.empty() && unanswered_bytes_ < kWindowBytes; queue_.pop_front()) {
    Stream* stream = Find(queue_.front());
    if (stream == nullptr) continue;
    stream->is_queued = false;
    if (stream->may_send() && SendChunk(*stream))
      Enqueue(*stream);
    else
      drained.push_back(KeyOf(stream->id.replica()));
  }
  return drained;
}

void LogShipper::SendAndReport(std::vector<std::string> keys) {
  std::ranges::move(SendQueued(), std::back_inserter(keys));
  std::ranges::sort(keys);
  keys.erase(std::ranges::unique(keys).begin(), keys.end());
  for (const std::string& key : keys) {
    const auto shipment = shipments_.find(key);
    if (shipment == shipments_.end()) continue;
    const size_t steps =
        std::erase_if(shipment->second.awaited_steps, [&](uint32_t step) { return !IsShipping(key, step); });
    if (steps > 0 || ProgressOf(key) != Progress::kShipping) on_finished_(key);
  }
}

}  // namespace muster::agent
