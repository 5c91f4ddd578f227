#include "scheduler/replication/shared_log.h"

#include <google/protobuf/util/message_differencer.h>
#include <zstd.h>

#include "common/base/format.h"
#include "common/base/text.h"
#include "common/net/seal.h"

namespace muster::replication {
namespace {

using Operation = Etcd::Operation;
using Kind = Operation::Kind;
using Entry = pb::EtcdAnswer::Entry;

constexpr const char* kLead = "lead";
constexpr const char* kTerm = "term";
constexpr const char* kBeat = "beat";
constexpr const char* kHead = "head";
constexpr const char* kNoTerm = "none";
// Together they keep an answer below the 4 MiB that etcd's gateway passes on.
constexpr size_t kPieceBytes = size_t{128} << 10;
constexpr uint32_t kPiecesPerRead = 24;
// The first byte of a piece.
constexpr char kMoreFollow = '+';
constexpr char kLastPiece = '.';
// Long enough for several elections.
constexpr Millis kLeadersPatience = std::chrono::seconds(5);

std::string PieceKey(uint64_t index, size_t piece = 0) { return Format("log/{:020}/{:06}", index, piece); }

Operation Get(std::string key) { return {Kind::kGet, std::move(key)}; }
Operation Put(std::string key, std::string value) { return {Kind::kPut, std::move(key), std::move(value)}; }

const Entry& EntryOf(const pb::EtcdAnswer& answer, int operation) {
  const auto& entries = answer.responses(operation).response_range().kvs();
  return entries.empty() ? Entry::default_instance() : entries[0];
}

bool HasLead(const Entry& entry, const pb::Lead& lead) {
  pb::Lead stored;
  return stored.ParseFromString(entry.value()) &&
         google::protobuf::util::MessageDifferencer::Equals(stored, lead);
}

Error Deposed() { return {ErrorCode::kConflict, "another scheduler has taken over"}; }

// The environments of a batch's jobs are much alike, which only shows before they are encrypted.
std::string Pack(const std::string& key, const pb::Commit& commit) {
  thread_local const std::unique_ptr<ZSTD_CCtx, decltype(&ZSTD_freeCCtx)> context(ZSTD_createCCtx(),
                                                                                  ZSTD_freeCCtx);
  const std::string plain = commit.SerializeAsString();
  std::string frame(ZSTD_compressBound(plain.size()), '\0');
  const size_t size =
      ZSTD_compressCCtx(context.get(), frame.data(), frame.size(), plain.data(), plain.size(), 1);
  MUSTER_CHECK(ZSTD_isError(size) == 0);
  frame.resize(size);
  return net::Seal(key, frame, PieceKey(commit.position().index()));
}

Result<pb::Commit> Unpack(const std::string& key, uint64_t index, const std::string& packed) {
  const std::optional<std::string> frame = net::Unseal(key, packed, PieceKey(index));
  if (!frame)
    return Error{ErrorCode::kFailed, Format("the store's key does not open commit {} in etcd", index)};
  std::string plain(ZSTD_getFrameContentSize(frame->data(), frame->size()), '\0');
  pb::Commit commit;
  if (ZSTD_decompress(plain.data(), plain.size(), frame->data(), frame->size()) != plain.size() ||
      !commit.ParseFromString(plain))
    return Error{ErrorCode::kFailed, Format("commit {} in etcd is malformed", index)};
  return commit;
}

}  // namespace

Status SharedLog::Found(const pb::Lead& lead, uint64_t head, Millis patience) {
  MUSTER_TRY(etcd_.Run(
      {{{kLead}},
       {Put(kLead, lead.SerializeAsString()), Put(kTerm, kNoTerm), Put(kHead, std::to_string(head))}},
      patience));
  return {};
}

Result<SharedLog::View> SharedLog::Look(std::optional<uint64_t> after, Millis patience, bool may_be_stale) {
  Etcd::Transaction read{.then = {Get(kLead), Get(kBeat), Get(kHead)}, .may_be_stale = may_be_stale};
  if (after)
    read.then.push_back(
        {Kind::kGet, PieceKey(*after + 1), PieceKey(*after + 1 + kPiecesPerRead), kPiecesPerRead});
  MUSTER_ASSIGN(pb::EtcdAnswer answer, etcd_.Run(read, patience));
  View view{.lead_revision = EntryOf(answer, 0).mod_revision(),
            .beat_revision = EntryOf(answer, 1).mod_revision(),
            .head = ParseDigits(EntryOf(answer, 2).value()).value_or(0)};
  if (!view.lead.ParseFromString(EntryOf(answer, 0).value()))
    return Error{ErrorCode::kFailed, "something other than Muster has written to its etcd"};
  if (after && *after < view.head) {
    MUSTER_TRY(ReadCommits(*after,
                           std::move(*answer.mutable_responses(3)->mutable_response_range()->mutable_kvs()),
                           patience, may_be_stale, view));
  }
  return view;
}

// Pieces beyond the head are of a commit that may never be made. Those up to it never change.
Status SharedLog::ReadCommits(uint64_t after, google::protobuf::RepeatedPtrField<Entry> pieces,
                              Millis patience, bool may_be_stale, View& view) {
  std::string packed;
  size_t number = 0;
  for (uint64_t index = after + 1; !pieces.empty();) {
    for (const Entry& piece : pieces) {
      if (index > view.head || piece.key() != PieceKey(index, number) || piece.value().empty()) {
        view.is_trimmed = view.commits.empty();
        return {};
      }
      packed.append(piece.value(), 1);
      ++number;
      if (piece.value()[0] == kMoreFollow) continue;
      MUSTER_ASSIGN(view.commits.emplace_back(), Unpack(store_key_, index++, std::exchange(packed, {})));
      number = 0;
    }
    if (!view.commits.empty()) return {};
    const Operation rest{Kind::kGet, PieceKey(index, number), PieceKey(index + 1), kPiecesPerRead};
    MUSTER_ASSIGN(pb::EtcdAnswer answer, etcd_.Run({.then = {rest}, .may_be_stale = may_be_stale}, patience));
    pieces = std::move(*answer.mutable_responses(0)->mutable_response_range()->mutable_kvs());
  }
  view.is_trimmed = true;
  return {};
}

Result<bool> SharedLog::TakeOver(const View& seen, const std::string& name, const std::string& disk) {
  pb::Lead lead;
  lead.set_cluster_id(seen.lead.cluster_id());
  lead.set_term(seen.lead.term() + 1);
  lead.set_leader(name);
  // Another standby may lack a file that the last leader had sent only here.
  (*lead.mutable_in_sync())[name] = disk;
  MUSTER_ASSIGN(const pb::EtcdAnswer answer, etcd_.Run({{{kLead, {}, seen.lead_revision},
                                                         {kBeat, {}, seen.beat_revision},
                                                         {kHead, std::to_string(seen.head)}},
                                                        {Put(kLead, lead.SerializeAsString()),
                                                         Put(kTerm, std::to_string(lead.term())),
                                                         {Kind::kDelete, PieceKey(seen.head + 1), "log0"}},
                                                        {Get(kLead)}},
                                                       kLeadersPatience));
  if (!answer.succeeded() && !HasLead(EntryOf(answer, 0), lead)) return false;
  const std::scoped_lock lock(lead_mutex_);
  term_ = lead.term();
  lead_ = std::move(lead);
  lead_revision_ = answer.succeeded() ? answer.header().revision() : EntryOf(answer, 0).mod_revision();
  return true;
}

Result<size_t> SharedLog::Append(const pb::Commit& commit) {
  const uint64_t index = commit.position().index();
  const std::string packed = Pack(store_key_, commit);
  for (size_t at = 0; at < packed.size(); at += kPieceBytes) {
    const bool is_last = at + kPieceBytes >= packed.size();
    Etcd::Transaction append{{{kTerm, std::to_string(term_)}, {kHead, std::to_string(index - 1)}},
                             {Put(PieceKey(index, at / kPieceBytes),
                                  (is_last ? kLastPiece : kMoreFollow) + packed.substr(at, kPieceBytes))},
                             {Get(kTerm), Get(kHead)}};
    if (is_last) append.then.push_back(Put(kHead, std::to_string(index)));
    MUSTER_ASSIGN(const pb::EtcdAnswer answer, etcd_.Run(append, kLeadersPatience));
    // Within this term, only an earlier try of the same transaction can have moved the head.
    if (!answer.succeeded() && (EntryOf(answer, 0).value() != std::to_string(term_) ||
                                EntryOf(answer, 1).value() != std::to_string(index)))
      return Deposed();
  }
  return packed.size();
}

Result<pb::EtcdAnswer> SharedLog::RunInTerm(std::vector<Operation> operations) {
  auto answer = etcd_.Run({{{kTerm, std::to_string(term_)}}, std::move(operations)}, kLeadersPatience);
  return !answer.ok() || answer->succeeded() ? answer : Deposed();
}

Status SharedLog::Beat() {
  MUSTER_TRY(RunInTerm({Put(kBeat, "")}));
  return {};
}

Status SharedLog::Confirm() {
  MUSTER_TRY(RunInTerm({Get(kTerm)}));
  return {};
}

// It compares revisions, so that a late try of an earlier change undoes nothing.
Status SharedLog::ChangeLead(const std::function<void(pb::Lead&)>& change) {
  const std::scoped_lock lock(lead_mutex_);
  change(lead_);
  Etcd::Transaction write{
      {{kLead, {}, lead_revision_}}, {Put(kLead, lead_.SerializeAsString())}, {Get(kLead)}};
  if (lead_.ended() || !lead_.successor().empty()) write.then.push_back(Put(kTerm, kNoTerm));
  MUSTER_ASSIGN(const pb::EtcdAnswer answer, etcd_.Run(write, kLeadersPatience));
  if (!answer.succeeded() && !HasLead(EntryOf(answer, 0), lead_)) return Deposed();
  lead_revision_ = answer.succeeded() ? answer.header().revision() : EntryOf(answer, 0).mod_revision();
  return {};
}

Status SharedLog::Trim(uint64_t index) {
  MUSTER_ASSIGN(const pb::EtcdAnswer answer,
                RunInTerm({{Kind::kDelete, PieceKey(0), PieceKey(index + 1)}, Put(kBeat, "")}));
  // If this fails, the next one does its work too.
  (void)etcd_.Compact(answer.header().revision());
  return {};
}

}  // namespace muster::replication
