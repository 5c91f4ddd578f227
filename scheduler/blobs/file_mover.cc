#include "scheduler/blobs/file_mover.h"

#include <unistd.h>

#include <set>

#include "common/base/parallel.h"
#include "filetree/trees/tree.h"

namespace muster::blobs {
namespace {

constexpr size_t kMovesAtOnce = 8;

bool IsMisplaced(const BlobFiles::Found& found, const std::optional<std::string>& target) {
  if (found.version == 0 || (found.stub && found.stub->is_on_nodes())) return false;
  return (found.stub ? found.stub->store : "") != target;
}

}  // namespace

void FileMover::Consider(const std::string& owner, const std::string& name) {
  if (stores_.wanted().url().empty() && !stores_.has_ever_been_used()) return;
  const BlobFiles::Found found = files_.Find(owner, name);
  if (!IsMisplaced(found, stores_.target())) return;
  const std::scoped_lock lock(mutex_);
  queue_.push_back({owner, name, found.bytes});
  waiting_bytes_ += found.bytes;
}

Result<std::optional<Stub>> FileMover::Copy(const Move& move, const std::string& target) {
  const BlobFiles::Found found = files_.Find(move.owner, move.name);
  if (!IsMisplaced(found, target)) return std::optional<Stub>();
  const auto frame = files_.Read(move.owner, move.name);
  if (IsMissing(frame)) {
    const std::scoped_lock lock(mutex_);
    loss_ = frame.error().Line();
    return std::optional<Stub>();
  }
  MUSTER_TRY(frame);
  if (target.empty()) {
    MUSTER_TRY(files_.Write(move.owner, {{move.name, &*frame}}));
    return std::optional<Stub>();
  }
  const Stub stub{target, found.version, frame->size()};
  MUSTER_TRY(stores_.Write(move.owner, move.name, stub, *frame));
  if (frame->size() < trees::kBlobBytes) (void)cache_.Write(move.owner, move.name, *frame);
  return std::optional(stub);
}

Result<size_t> FileMover::MoveSome() {
  constexpr size_t kBatch = 64;
  MUSTER_ASSIGN(const std::string target, stores_.Activate());
  std::vector<Move> moves;
  std::set<std::pair<std::string, std::string>> taken;
  std::unique_lock lock(mutex_);
  for (; !queue_.empty() && moves.size() < kBatch; queue_.pop_front()) {
    const Move& move = queue_.front();
    taken.emplace(move.owner, move.name).second ? moves.push_back(move)
                                                : (void)(waiting_bytes_ -= move.bytes);
  }
  lock.unlock();
  std::vector<Result<std::optional<Stub>>> copies(moves.size(), Error{});
  Status status = ParallelFor(moves.size(), kMovesAtOnce, [&](size_t at) -> Status {
    MUSTER_TRY(copies[at] = Copy(moves[at], target));
    return {};
  });
  std::map<std::string, std::map<std::string, Stub>> stubs;
  for (size_t at = 0; at < moves.size(); ++at) {
    if (const std::optional<Stub> stub = copies[at].ok() ? *copies[at] : std::nullopt)
      stubs[moves[at].owner][moves[at].name] = *stub;
  }
  for (const auto& [owner, of_owner] : stubs) {
    if (Status written = files_.WriteStubs(owner, of_owner); !written.ok()) status = std::move(written);
  }
  lock.lock();
  for (const Move& move : moves) status.ok() ? (void)(waiting_bytes_ -= move.bytes) : queue_.push_back(move);
  MUSTER_TRY(status);
  return moves.size();
}

Status FileMover::DeleteDoomed() {
  const std::vector<BlobFiles::Doomed> doomed = files_.ListDoomed();
  // An earlier store may be gone for good, and must not keep the others' objects from going.
  std::set<std::string> failed;
  Status status;
  MUSTER_TRY(ParallelFor(doomed.size(), kMovesAtOnce, [&](size_t at) {
    const BlobFiles::Doomed& each = doomed[at];
    if (const std::scoped_lock lock(mutex_); failed.contains(each.stub.store)) return Status();
    cache_.Erase(each.owner, each.name);
    const Status deleted = stores_.Delete(each.owner, each.name, each.stub);
    if (deleted.ok()) unlink(each.path.c_str());
    const std::scoped_lock lock(mutex_);
    if (!deleted.ok() && failed.insert(each.stub.store).second) status = deleted;
    return Status();
  }));
  return status;
}

uint64_t FileMover::waiting_bytes() const {
  const std::scoped_lock lock(mutex_);
  return waiting_bytes_;
}

std::string FileMover::loss() const {
  const std::scoped_lock lock(mutex_);
  return loss_;
}

}  // namespace muster::blobs
