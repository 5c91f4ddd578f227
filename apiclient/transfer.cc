#include "apiclient/transfer.h"

#include <deque>
#include <ranges>

#include "common/base/format.h"
#include "common/base/text.h"

namespace muster::client {
namespace {

// Fills requests up to what the scheduler takes.
class Sender {
 public:
  explicit Sender(Client& client) : client_(client) {}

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
    MUSTER_TRY(client_.Call<pb::PutBlobsResponse>("PutBlobs", std::exchange(request_, {})));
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
  Fetcher(Client& client, std::string job, const trees::Entries& entries, std::string cache_dir)
      : client_(client), job_(std::move(job)), cache_dir_(std::move(cache_dir)) {
    for (const auto& [path, entry] : entries) {
      for (int index = 0; index < entry.blobs_size() && !entry.has_kept(); ++index) {
        if (!trees::IsHole(entry, index) && (cache_dir_.empty() || !Exists(CachePath(entry.blobs(index)))))
          wanted_.emplace_back(&entry, index);
      }
    }
  }

  Result<std::string> Fetch(const pb::FileEntry& file, int index) {
    if (file.has_kept()) return FetchKept(file, index);
    const std::string& name = file.blobs(index);
    // Those of files that could not be written.
    for (; !wanted_.empty() && wanted_.front().first->path() < file.path(); wanted_.pop_front()) {
      if (!arrived_.empty()) arrived_.pop_front();
    }
    if (wanted_.empty() || wanted_.front() != std::pair(&file, index)) {
      const auto frame = ReadFile(CachePath(name), 2 * trees::kBlobBytes);
      if (auto content = frame.ok() ? trees::Decompress(*frame, name) : frame; content.ok()) return content;
      arrived_.clear();
      wanted_.emplace_front(&file, index);
    }
    if (arrived_.empty()) MUSTER_TRY(Ask());
    const std::string frame = std::move(arrived_.front());
    arrived_.pop_front();
    wanted_.pop_front();
    // Whoever reads a torn one sees that from its name, and fetches it again.
    if (!cache_dir_.empty()) (void)WriteFile(CachePath(name), frame);
    return trees::Decompress(frame, name);
  }

 private:
  [[nodiscard]] std::string CachePath(const std::string& name) const { return cache_dir_ + "/" + name; }

  Status Ask() {
    pb::GetBlobsRequest request;
    request.set_job(job_);
    for (const auto& [file, index] : wanted_ | std::views::take(trees::kMaxBatchBlobs))
      request.add_names(file->blobs(index));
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
  std::string cache_dir_;
  // Files, and the indices of their blobs.
  std::deque<std::pair<const pb::FileEntry*, int>> wanted_;
  // The frames of the first of those.
  std::deque<std::string> arrived_;
};

}  // namespace

Result<std::string> Upload(Client& client, const trees::Fetch& read, const trees::Entries& entries,
                           const trees::Meter& meter) {
  MUSTER_ASSIGN(const trees::Encoded tree, trees::Encode(entries));
  std::map<std::string_view, std::pair<const pb::FileEntry*, int>> places;
  for (const auto& [path, entry] : entries) {
    for (int index = 0; index < entry.blobs_size(); ++index) places[entry.blobs(index)] = {&entry, index};
  }
  pb::OfferTreeRequest offer;
  offer.set_tree(tree.name);
  Sender sender(client);
  for (uint64_t done = 0;;) {
    MUSTER_ASSIGN(const auto answer, client.Call<pb::OfferTreeResponse>("OfferTree", offer));
    if (answer.missing().empty()) return tree.name;
    if (tree.blobs.contains(answer.missing(0)) && answer.missing_bytes() == 0) {
      for (const auto& [name, content] : tree.blobs) MUSTER_TRY(sender.Add(content));
      MUSTER_TRY(sender.Flush());
      continue;
    }
    const uint64_t total = done + answer.missing_bytes();
    for (const std::string& name : answer.missing()) {
      if (!places.contains(name)) {
        return Error{ErrorCode::kFailed, "the scheduler asks for a blob that the tree does not have"};
      }
      const auto [file, index] = places.at(name);
      const auto content = read(*file, index);
      if (!content.ok() || trees::NameOf(*content) != name) {
        // Or what has been sent would take up the quota for an hour.
        offer.set_withdraw(true);
        MUSTER_TRY(client.Call<pb::OfferTreeResponse>("OfferTree", offer));
        return Error{ErrorCode::kConflict, Quoted(file->path()) + " changed while it was being sent"};
      }
      MUSTER_TRY(sender.Add(*content));
      meter(done += content->size(), total);
    }
    MUSTER_TRY(sender.Flush());
  }
}

Result<std::string> Upload(Client& client, trees::Source& source, const trees::Entries& entries,
                           const trees::Meter& meter) {
  return Upload(
      client, [&](const pb::FileEntry& file, int index) { return source.Read(file, index); }, entries, meter);
}

Result<trees::Entries> ReadTree(Client& client, const std::string& job, const std::string& tree,
                                const std::string& cache_dir) {
  if (tree.empty()) return trees::Entries();
  return trees::Decode(tree, [&](const std::string& name) -> Result<std::string> {
    pb::GetBlobsRequest request;
    request.set_job(job);
    request.add_names(name);
    MUSTER_ASSIGN(const pb::GetBlobsResponse response, GetBlobs(client, request));
    if (const std::string path = Resolve(cache_dir, name); !cache_dir.empty() && !Exists(path))
      (void)WriteFile(path, response.blobs(0));
    return trees::Decompress(response.blobs(0), name);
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
  Fetcher fetcher(client, job, entries, target.cache_dir);
  return trees::Write(
      entries, target.dir, target.purpose,
      [&](const pb::FileEntry& file, int index) { return fetcher.Fetch(file, index); }, meter);
}

}  // namespace muster::client
