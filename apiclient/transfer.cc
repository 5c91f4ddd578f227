#include "apiclient/transfer.h"

#include <deque>
#include <mutex>
#include <ranges>
#include <set>

#include "common/base/format.h"
#include "common/base/text.h"

namespace muster::client {
namespace {

// Fills requests up to what the scheduler takes.
class Sender {
 public:
  explicit Sender(Client& client, const std::string& project = "") : client_(client) {
    request_.set_project(project);
  }

  Status Add(std::string_view content) {
    constexpr size_t kMaxRequestBytes = size_t{3} << 20;
    std::string frame = trees::Compress(content);
    if (bytes_ + frame.size() > kMaxRequestBytes || content_ + content.size() > trees::kMaxBatchContent ||
        request_.blobs_size() == trees::kMaxBatchBlobs) {
      MUSTER_TRY(Flush());
    }
    bytes_ += frame.size();
    content_ += content.size();
    request_.add_blobs(std::move(frame));
    return {};
  }

  Status Flush() {
    bytes_ = content_ = 0;
    MUSTER_TRY(client_.Call<pb::PutBlobsResponse>("PutBlobs", request_));
    request_.clear_blobs();
    return {};
  }

 private:
  Client& client_;
  pb::PutBlobsRequest request_;
  size_t bytes_ = 0;
  size_t content_ = 0;
};

Result<pb::GetBlobsResponse> GetBlobs(Client& client, const pb::GetBlobsRequest& request) {
  MUSTER_ASSIGN(pb::GetBlobsResponse response, client.Call<pb::GetBlobsResponse>("GetBlobs", request));
  if (response.blobs().empty() || response.blobs_size() > request.names_size()) {
    return Error{ErrorCode::kFailed, "the scheduler's answer is malformed"};
  }
  return response;
}

// Asks for many blobs at once, as it knows the order in which they will be needed.
class Fetcher {
 public:
  Fetcher(Client& client, std::string job, const trees::Entries& entries, const DownloadTarget& target)
      : client_(client),
        job_(std::move(job)),
        project_(target.project),
        cache_dir_(target.cache_dir),
        feed_(target.feed) {
    // All nodes number the pieces alike, whatever each has already.
    const bool is_shared = feed_ != nullptr && feed_->is_shared();
    const uint64_t piece_bytes = is_shared ? trees::kBlobBytes / 8 : trees::kBlobBytes;
    const uint64_t least_bytes = piece_bytes / (is_shared ? 32 : 256);
    uint32_t slot = 0;
    uint64_t bytes = 0;
    for (const auto& [path, entry] : target.whole != nullptr ? *target.whole : entries) {
      const auto own = entries.find(path);
      for (int index = 0; index < entry.blobs_size() && !entry.has_kept(); ++index) {
        if (trees::IsHole(entry, index)) continue;
        if (own != entries.end() && (cache_dir_.empty() || !Exists(CachePath(entry.blobs(index)))))
          wanted_.push_back({&own->second, index, slot});
        bytes += std::max(trees::BlobSize(entry, index), least_bytes);
        if (bytes >= piece_bytes) std::tie(slot, bytes) = std::pair(slot + 1, 0);
      }
    }
  }

  Result<std::string> Fetch(const pb::FileEntry& file, int index) {
    if (file.has_kept()) return FetchKept(file, index);
    const std::string& name = file.blobs(index);
    // Those of files that could not be written.
    for (; !wanted_.empty() && wanted_.front().file->path() < file.path(); wanted_.pop_front())
      arrived_.empty() ? (void)(requested_ = 0) : arrived_.pop_front();
    if (wanted_.empty() || wanted_.front().file != &file || wanted_.front().index != index) {
      const auto frame = ReadFile(CachePath(name), 2 * trees::kBlobBytes);
      if (auto content = frame.ok() ? trees::Decompress(*frame, name) : frame; content.ok()) return content;
      arrived_.clear();
      requested_ = 0;
      wanted_.push_front({&file, index, UINT32_MAX});
    }
    if (arrived_.empty() && feed_ != nullptr && !AskFeed().ok()) feed_ = nullptr;
    if (arrived_.empty()) MUSTER_TRY(AskScheduler());
    const std::string frame = std::move(arrived_.front());
    arrived_.pop_front();
    wanted_.pop_front();
    // Whoever reads a torn one sees that from its name, and fetches it again.
    if (!cache_dir_.empty()) (void)WriteFile(CachePath(name), frame);
    return feed_ != nullptr ? trees::Decompress(frame) : trees::Decompress(frame, name);
  }

 private:
  struct Wanted {
    const pb::FileEntry* file;
    int index;
    uint32_t slot;
  };

  [[nodiscard]] std::string CachePath(const std::string& name) const { return cache_dir_ + "/" + name; }

  Status AskFeed() {
    if (requested_ == 0) {
      std::vector<std::string> names;
      std::vector<uint32_t> slots;
      for (const Wanted& each : wanted_ | std::views::take(trees::kMaxBatchBlobs)) {
        names.push_back(each.file->blobs(each.index));
        slots.push_back(each.slot);
      }
      MUSTER_TRY(feed_->Request(names, slots));
      requested_ = names.size();
    }
    MUSTER_ASSIGN(std::vector<std::string> frames, feed_->Next());
    if (frames.empty() || frames.size() > requested_) return Invalid("the feed's answer is malformed");
    requested_ -= frames.size();
    std::ranges::move(frames, std::back_inserter(arrived_));
    return {};
  }

  Status AskScheduler() {
    pb::GetBlobsRequest request;
    request.set_job(job_);
    request.set_project(project_);
    for (const Wanted& each : wanted_ | std::views::take(trees::kMaxBatchBlobs))
      request.add_names(each.file->blobs(each.index));
    MUSTER_ASSIGN(pb::GetBlobsResponse response, GetBlobs(client_, request));
    for (std::string& frame : *response.mutable_blobs()) arrived_.push_back(std::move(frame));
    return {};
  }

  Result<std::string> FetchKept(const pb::FileEntry& file, int index) {
    pb::ReadKeptFileRequest request;
    request.set_job(job_);
    *request.mutable_kept() = file.kept();
    request.set_offset(index * trees::kBlobBytes);
    MUSTER_ASSIGN(pb::ReadKeptFileResponse response,
                  client_.Call<pb::ReadKeptFileResponse>("ReadKeptFile", request));
    const bool is_intact = file.blobs().empty() ? response.data().size() == trees::BlobSize(file, index)
                                                : trees::NameOf(response.data()) == file.blobs(index);
    if (is_intact) return std::move(*response.mutable_data());
    return Error{ErrorCode::kFailed,
                 Format("it has been changed on {}, where it was kept", file.kept().node())};
  }

  Client& client_;
  std::string job_;
  std::string project_;
  std::string cache_dir_;
  Feed* feed_;
  std::deque<Wanted> wanted_;
  // The frames of the first of those, and how many further ones the feed has been asked for.
  std::deque<std::string> arrived_;
  size_t requested_ = 0;
};

// Sends the content that the scheduler asks for.
class ContentSender {
 public:
  ContentSender(Sender& sender, const trees::Fetch& read, const trees::Entries& entries,
                const trees::Meter& meter, const UploadOptions& options)
      : sender_(sender),
        read_(read),
        meter_(meter),
        divert_(options.divert),
        places_(trees::PlacesOfBlobs(entries)) {}

  // Fails with kConflict if a file has changed.
  Status Send(const pb::OfferTreeResponse& answer) {
    total_ = done_ + answer.missing_bytes();
    for (int start = 0; start < answer.missing_size(); start += trees::kMaxBatchBlobs) {
      const auto first = answer.missing().begin() + start;
      MUSTER_TRY(SendBatch({first, first + std::min(trees::kMaxBatchBlobs, answer.missing_size() - start)}));
    }
    return {};
  }

 private:
  Status SendBatch(const std::vector<std::string>& names) {
    constexpr uint64_t kLeastDiverted = uint64_t{8} << 20;
    uint64_t bytes = 0;
    for (const std::string& name : names) {
      if (!places_.contains(name))
        return Error{ErrorCode::kFailed, "the scheduler asks for a blob that the tree does not have"};
      bytes += trees::BlobSize(*places_.at(name).first, places_.at(name).second);
    }
    const uint64_t before = done_;
    // Blobs that are asked for twice have been lost on that way.
    if (divert_ && total_ >= kLeastDiverted && diverted_.insert(names[0]).second) {
      const Status stored = divert_(names, bytes, std::bind_front(&ContentSender::Read, this));
      if (stored.ok()) return {};
      if (stored.error().code == ErrorCode::kConflict) {
        for (const std::string& name : names) MUSTER_TRY(ReadUnchanged(name));
      }
      divert_ = {};
      done_ = before;
    }
    for (const std::string& name : names) {
      MUSTER_ASSIGN(const std::string content, ReadUnchanged(name));
      MUSTER_TRY(sender_.Add(content));
    }
    return sender_.Flush();
  }

  Result<std::string> Read(const std::string& name) {
    const auto [file, index] = places_.at(name);
    const std::scoped_lock lock(mutex_);
    done_ += trees::BlobSize(*file, index);
    meter_(std::min(done_, total_), total_);
    return read_(*file, index);
  }

  Result<std::string> ReadUnchanged(const std::string& name) {
    if (auto content = Read(name); content.ok() && trees::NameOf(*content) == name) return content;
    return Error{ErrorCode::kConflict,
                 Quoted(places_.at(name).first->path()) + " changed while it was being sent"};
  }

  Sender& sender_;
  const trees::Fetch& read_;
  const trees::Meter& meter_;
  decltype(UploadOptions::divert) divert_;
  trees::BlobPlaces places_;
  std::set<std::string> diverted_;
  std::mutex mutex_;
  uint64_t done_ = 0;
  uint64_t total_ = 0;
};

}  // namespace

Result<std::string> Upload(Client& client, const trees::Fetch& read, const trees::Entries& entries,
                           const trees::Meter& meter, const UploadOptions& options) {
  MUSTER_ASSIGN(const trees::Encoded tree, trees::Encode(entries));
  pb::OfferTreeRequest offer;
  offer.set_tree(tree.name);
  offer.set_project(options.project);
  Sender sender(client, options.project);
  ContentSender contents(sender, read, entries, meter, options);
  while (true) {
    MUSTER_ASSIGN(const auto answer, client.Call<pb::OfferTreeResponse>("OfferTree", offer));
    if (answer.missing().empty()) return tree.name;
    if (tree.blobs.contains(answer.missing(0)) && answer.missing_bytes() == 0) {
      for (const auto& [name, content] : tree.blobs) MUSTER_TRY(sender.Add(content));
      MUSTER_TRY(sender.Flush());
      continue;
    }
    const Status sent = contents.Send(answer);
    // Or what has been sent would take up the quota for an hour.
    offer.set_withdraw(!sent.ok() && sent.error().code == ErrorCode::kConflict);
    if (offer.withdraw()) MUSTER_TRY(client.Call<pb::OfferTreeResponse>("OfferTree", offer));
    MUSTER_TRY(sent);
  }
}

Result<std::string> Upload(Client& client, trees::Source& source, const trees::Entries& entries,
                           const trees::Meter& meter) {
  return Upload(
      client, [&](const pb::FileEntry& file, int index) { return source.Read(file, index); }, entries, meter);
}

Result<trees::Entries> ReadTree(Client& client, const std::string& job, const std::string& tree,
                                const std::string& cache_dir, const std::string& project) {
  if (tree.empty()) return trees::Entries();
  return trees::Decode(tree, [&](const std::string& name) -> Result<std::string> {
    pb::GetBlobsRequest request;
    request.set_job(job);
    request.set_project(project);
    request.add_names(name);
    MUSTER_ASSIGN(const pb::GetBlobsResponse response, GetBlobs(client, request));
    const std::string& frame = response.blobs(0);
    if (const std::string path = Resolve(cache_dir, name); !cache_dir.empty() && !Exists(path))
      (void)WriteFile(path, frame);
    return trees::Decompress(frame, name);
  });
}

Status UploadFromCache(Client& client, const std::string& tree, const std::string& cache_dir) {
  pb::OfferTreeRequest offer;
  offer.set_tree(tree);
  Sender sender(client);
  while (true) {
    MUSTER_ASSIGN(const auto answer, client.Call<pb::OfferTreeResponse>("OfferTree", offer));
    if (answer.missing().empty()) return {};
    for (const std::string& name : answer.missing()) {
      MUSTER_ASSIGN(const std::string frame, name == trees::NameOfZeros()
                                                 ? trees::Compress(std::string(trees::kBlobBytes, '\0'))
                                                 : ReadFile(Resolve(cache_dir, name), 2 * trees::kBlobBytes));
      MUSTER_ASSIGN(const std::string content, trees::Decompress(frame, name));
      MUSTER_TRY(sender.Add(content));
    }
    MUSTER_TRY(sender.Flush());
  }
}

Status Download(Client& client, const std::string& job, const trees::Entries& entries,
                const DownloadTarget& target, const trees::Meter& meter) {
  Fetcher fetcher(client, job, entries, target);
  return trees::Write(
      entries, target.dir, target.purpose,
      [&](const pb::FileEntry& file, int index) { return fetcher.Fetch(file, index); }, meter);
}

}  // namespace muster::client
