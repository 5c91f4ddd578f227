#include "scheduler/replication/standby_links.h"

#include <fcntl.h>

#include "common/net/event_loop.h"
#include "common/os/process.h"
#include "joblog/log_file.h"
#include "joblog/log_frames.h"
#include "scheduler/logs/writer.h"
#include "scheduler/replication/file_walk.h"

namespace muster::replication {

Status StandbyLink::Send(pb::LeaderRequest& request, const net::Patience& patience) {
  // The standby closes an idle connection after two minutes.
  if (stream_ &&
      (net::MonotonicNow() > used_at_ + std::chrono::seconds(90) || AwaitReadable(stream_->fd(), Millis(0))))
    stream_.reset();
  used_at_ = net::MonotonicNow();
  if (!stream_) {
    auto stream = net::Stream::ConnectTls(AddressOf(standby_, Port::kCopies), tls_, patience);
    if (!stream.ok() && stream.error().code != ErrorCode::kDenied) return stream.error();
    if (const auto met = stream.ok() ? stream->peer() : std::nullopt; !met || met->name != standby_.name())
      return Error{ErrorCode::kDenied,
                   "the scheduler at its address is of another cluster, or of earlier members"};
    stream_ = std::move(*stream);
  }
  request.set_term(term_);
  Status sent = stream_->WriteMessage(request.SerializeAsString(), patience);
  if (!sent.ok()) stream_.reset();
  return sent;
}

Result<pb::StandbyReply> StandbyLink::Receive(const net::Patience& patience) {
  const auto bytes = stream_.value().ReadMessage(patience);
  if (!bytes.ok()) stream_.reset();
  MUSTER_TRY(bytes);
  pb::StandbyReply reply;
  if (!reply.ParseFromString(*bytes)) return Error{ErrorCode::kFailed, "its answer is malformed"};
  if (!reply.error().empty()) return Error{ErrorCode::kFailed, reply.error()};
  return reply;
}

Result<pb::StandbyReply> StandbyLink::Call(pb::LeaderRequest request, const net::Patience& patience) {
  MUSTER_TRY(Send(request, patience));
  return Receive(patience);
}

Status SendStore(const store::Store& store, StandbyLink& link,
                 const std::function<net::Patience()>& patience) {
  pb::LeaderRequest request;
  request.mutable_store_page()->set_is_first(true);
  size_t bytes = 0;
  Result<pb::StandbyReply> reply = pb::StandbyReply();
  MUSTER_TRY(store.ScanForCopy()([&](std::string_view key, std::string_view value) {
    request.mutable_store_page()->add_keys(key.data(), key.size());
    request.mutable_store_page()->add_values(value.data(), value.size());
    bytes += key.size() + value.size();
    if (bytes < kRequestBytes) return true;
    bytes = 0;
    reply = link.Call(std::exchange(request, {}), patience());
    return reply.ok();
  }));
  MUSTER_TRY(reply);
  request.mutable_store_page()->set_is_last(true);
  MUSTER_TRY(link.Call(std::move(request), patience()));
  return {};
}

Status CompareFiles(const std::string& state_dir, StandbyLink& link,
                    const std::function<net::Patience()>& patience, const Difference& differs) {
  FileWalk walk(state_dir);
  std::optional<pb::MirroredFile> own = walk.Next();
  pb::LeaderRequest request;
  for (request.set_listing(pb::LeaderRequest::FIRST_PAGE);;
       request.set_listing(pb::LeaderRequest::NEXT_PAGE)) {
    MUSTER_ASSIGN(const pb::StandbyReply page, link.Call(request, patience()));
    if (page.listed().empty()) break;
    for (const pb::MirroredFile& theirs : page.listed()) {
      if (!IsMirrored(theirs.path())) continue;
      for (; own && ComesBefore(own->path(), theirs.path()); own = walk.Next())
        MUSTER_TRY(differs(&*own, nullptr));
      if (!own || own->path() != theirs.path()) {
        MUSTER_TRY(differs(nullptr, &theirs));
        continue;
      }
      if (own->version() != theirs.version()) MUSTER_TRY(differs(&*own, &theirs));
      own = walk.Next();
    }
  }
  for (; own; own = walk.Next()) MUSTER_TRY(differs(&*own, nullptr));
  return {};
}

// What this host cannot read, it cannot serve either, so the standby need not have it.
pb::LeaderRequest LogBacklog::NextRequest() {
  // The standby has each file open until it has synced them all.
  constexpr size_t kMaxChunks = 500;
  pb::LeaderRequest request;
  sent_.clear();
  for (size_t bytes = 0; !tails_.empty() && bytes < kRequestBytes && sent_.size() < kMaxChunks;
       tails_.pop_front()) {
    const auto& [path, from] = tails_.front();
    const auto file = Open(path, O_RDONLY);
    auto run = file.ok() ? ReadFrames(file->get(), from, kSegmentBytes) : file.error();
    const std::optional<pb::StreamId> stream = logs::StreamAt(path);
    if (!run.ok() || run->frames.empty() || !stream) continue;
    bytes += run->frames.size();
    sent_.push_back({path, run->offset + run->frames.size(), run->more});
    pb::LogChunk& chunk = *request.add_chunks();
    *chunk.mutable_stream() = *stream;
    if (run->offset != from) chunk.set_gap_from(from);
    chunk.set_offset(run->offset);
    chunk.set_frames(std::move(run->frames));
  }
  return request;
}

void LogBacklog::OnReply(const pb::StandbyReply& reply) {
  for (int at = 0; at < reply.acks_size() && std::cmp_less(at, sent_.size()); ++at) {
    const pb::LogAck& ack = reply.acks(at);
    if (ack.verdict() != pb::LogAck::DISCARD && (sent_[at].has_more || ack.stored() < sent_[at].end))
      tails_.push_back({sent_[at].path, ack.stored()});
  }
}

}  // namespace muster::replication
