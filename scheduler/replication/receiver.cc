#include "scheduler/replication/receiver.h"

#include <sys/socket.h>

#include <filesystem>
#include <thread>

#include "common/base/timestamps.h"
#include "common/daemon/daemon.h"
#include "common/logging/logging.h"
#include "common/net/event_loop.h"
#include "scheduler/config/shared_config.h"
#include "scheduler/store/commit_log.h"
#include "scheduler/store/rocksdb_database.h"

namespace muster::replication {
namespace {

using namespace std::chrono_literals;

std::string DraftDir(const Config& config) { return config.StoreDir() + ".arriving"; }
std::string CopyDir(const Config& config) { return config.StoreDir() + ".arrived"; }

}  // namespace

Status AdoptStoreCopy(const Config& config) {
  MUSTER_TRY(RemoveTree(DraftDir(config)));
  if (!Exists(CopyDir(config))) return {};
  MUSTER_TRY(RemoveTree(config.StoreDir()));
  if (rename(CopyDir(config).c_str(), config.StoreDir().c_str()) != 0)
    return SystemError("cannot replace " + config.StoreDir());
  return SyncDir(config.state_dir);
}

Status Receiver::Start() {
  constexpr int kMaxConnections = 64;
  net::HostPort address = AddressOf(OwnMember(membership_), Port::kCopies);
  MUSTER_ASSIGN(Fd listener, net::ListenTcp(address));
  std::thread([this, listener = std::move(listener)] {
    while (AwaitReadable(listener.get(), Millis(-1))) {
      Fd socket(accept4(listener.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
      if (!socket.valid()) std::this_thread::sleep_for(10ms);
      if (!socket.valid() || connections_ >= kMaxConnections) continue;
      ++connections_;
      std::thread([this, socket = std::move(socket)]() mutable {
        Serve(std::move(socket));
        --connections_;
      }).detach();
    }
  }).detach();
  return {};
}

void Receiver::Stop() {
  standing_.Change([](Standing::Facts& facts) { facts.term = UINT64_MAX; });
  const std::scoped_lock writes(logs_mutex_, files_mutex_, store_mutex_);
}

void Receiver::Serve(Fd socket) {
  auto stream = net::Stream::AcceptTls(std::move(socket), tls_, net::Patience::For(5s));
  const std::optional<net::PeerCertificate> peer = stream.ok() ? stream->peer() : std::nullopt;
  const pb::Member* caller = peer ? FindMember(membership_, peer->name) : nullptr;
  if (caller == nullptr || caller->witness()) return;
  std::optional<FileWalk> walk;
  // The leader makes a new connection in the place of one that it has left idle.
  while (true) {
    const auto bytes = stream->ReadMessage(net::Patience::For(2min));
    pb::LeaderRequest request;
    if (!bytes.ok() || !request.ParseFromString(*bytes)) return;
    pb::StandbyReply reply;
    if (const Status obeyed = Obey(request, walk, reply); !obeyed.ok())
      reply.set_error(obeyed.error().Line());
    *reply.mutable_state() = standing_.Get().state;
    reply.mutable_state()->set_wall_micros(WallMicros());
    reply.mutable_state()->set_config_digest(scheduler::LoadedDigest(config_));
    if (!stream->WriteMessage(reply.SerializeAsString(), net::Patience::For(1min)).ok()) return;
    if (!request.store_page().is_last() || !reply.error().empty()) continue;
    log::Info("has a new copy of the store");
    RestartDaemon();
  }
}

Status Receiver::CheckTerm(uint64_t term) {
  Status checked;
  standing_.Change([&](Standing::Facts& facts) {
    if (facts.term == 0 || term < facts.term) {
      checked = Error{ErrorCode::kConflict, facts.term != 0                 ? "it knows of a later leader"
                                            : facts.state.trouble().empty() ? "it is starting"
                                                                            : facts.state.trouble()};
      return;
    }
    facts.term = term;
    facts.called_at = net::MonotonicNow();
  });
  return checked;
}

Status Receiver::Obey(const pb::LeaderRequest& request, std::optional<FileWalk>& walk,
                      pb::StandbyReply& reply) {
  constexpr int kFilesPerPage = 2000;
  std::unique_lock<std::mutex> writing;
  if (!request.chunks().empty()) {
    writing = std::unique_lock(logs_mutex_);
  } else if (request.has_store_page()) {
    writing = std::unique_lock(store_mutex_);
  } else if (!request.files().empty() || request.has_read() ||
             request.listing() == pb::LeaderRequest::FIRST_PAGE) {
    writing = std::unique_lock(files_mutex_);
  }
  MUSTER_TRY(CheckTerm(request.term()));
  if (!request.chunks().empty()) {
    MUSTER_ASSIGN(const std::vector<pb::LogAck> acks, files_.AppendLogs(request.chunks()));
    reply.mutable_acks()->Assign(acks.begin(), acks.end());
    return {};
  }
  if (request.has_store_page()) return TakeStorePage(request.store_page(), request.term());
  if (!request.files().empty()) return files_.Apply(request.files());
  if (request.has_read()) {
    MUSTER_ASSIGN(*reply.mutable_read(), files_.Read(request.read()));
  }
  if (request.listing() == pb::LeaderRequest::NONE) return {};
  if (request.listing() == pb::LeaderRequest::FIRST_PAGE) {
    MUSTER_TRY(files_.Tidy());
    writing.unlock();
    walk.emplace(config_.state_dir);
  }
  if (!walk) return Invalid("no listing has begun on this connection");
  if (request.verifies()) VerifyPage(*walk, reply);
  while (!request.verifies() && reply.listed_size() < kFilesPerPage) {
    std::optional<pb::MirroredFile> file = walk->Next();
    if (!file) break;
    *reply.add_listed() = std::move(*file);
  }
  return {};
}

void Receiver::VerifyPage(FileWalk& walk, pb::StandbyReply& reply) {
  constexpr int kFilesPerPage = 50;
  while (reply.listed_size() < kFilesPerPage) {
    std::optional<pb::MirroredFile> file = walk.Next();
    if (!file) return;
    if (file->path().ends_with(".log")) {
      // Between two writes, a log ends with a whole frame.
      const std::scoped_lock lock(logs_mutex_);
      std::error_code is_gone;
      const uint64_t size = std::filesystem::file_size(Resolve(config_.state_dir, file->path()), is_gone);
      file->set_version(is_gone ? 0 : size);
    }
    files_.FindDamage(*file, reply);
    *reply.add_listed() = std::move(*file);
  }
}

Status Receiver::TakeStorePage(const pb::LeaderRequest::StorePage& page, uint64_t term) {
  if (page.is_first()) {
    store_copy_.reset();
    store_copy_term_ = term;
    MUSTER_TRY(RemoveTree(DraftDir(config_)));
    MUSTER_ASSIGN(store_copy_, store::OpenRocksDb(DraftDir(config_)));
  }
  if (!store_copy_ || term != store_copy_term_ || page.keys_size() != page.values_size())
    return Invalid("the page belongs to no copy of the store");
  pb::Commit writes;
  for (int at = 0; at < page.keys_size(); ++at) store::Put(writes, page.keys(at), page.values(at));
  MUSTER_TRY(store_copy_->Write(std::move(writes)));
  if (!page.is_last()) return {};
  store_copy_.reset();
  if (rename(DraftDir(config_).c_str(), CopyDir(config_).c_str()) != 0)
    return SystemError("cannot rename " + DraftDir(config_));
  return SyncDir(config_.state_dir);
}

}  // namespace muster::replication
