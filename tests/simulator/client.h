// Calls the API as Muster's own clients do: it sends a request until that is answered, at times twice at
// once.
#pragma once

#include "tests/simulator/scheduler.h"

namespace muster::sim {

class Client {
 public:
  Client(Timeline& time, Scheduler& scheduler) : time_(time), scheduler_(scheduler) {}

  // The caller is `user`, with an administrator's rights. `answer` may be called more than once. The request
  // is given up once `is_wanted` is false.
  template <typename Services, typename Request, typename Response>
  void Ask(
      scheduler::Method<Services, Request, Response>* method, const Request& unkeyed,
      const std::type_identity_t<scheduler::Reply<Response>>& answer = [](const auto&) {},
      const std::string& user = "one", const std::function<bool()>& is_wanted = [] { return true; }) {
    const std::string key = std::to_string(++last_key_);
    // NOLINTNEXTLINE(performance-unnecessary-copy-initialization): only some types have a key to set.
    Request request = unkeyed;
    if constexpr (requires { request.set_request_key(key); }) request.set_request_key(key);
    unanswered_.insert(key);
    Retry(key, is_wanted, [=, this] {
      scheduler_.Call(method, {.user = user, .admin = true}, request,
                      [=, this](const Result<Response>& response) {
                        // The answer itself may be lost.
                        if (time_.OneIn(5)) return;
                        // A submission lacks its snapshot. The caller uploads that, and the request goes on
                        // with the same key.
                        if (!std::is_same_v<Request, pb::SubmitJobRequest> || !IsMissing(response))
                          unanswered_.erase(key);
                        answer(response);
                      });
    });
  }

  [[nodiscard]] bool is_idle() const { return unanswered_.empty(); }

 private:
  void Retry(const std::string& key, const std::function<bool()>& is_wanted,
             const std::function<void()>& send) {
    if (!is_wanted()) unanswered_.erase(key);
    if (!unanswered_.contains(key)) return;
    send();
    time_.After(Millis(time_.OneIn(5) ? 0 : 2000), [=, this] { Retry(key, is_wanted, send); });
  }

  Timeline& time_;
  Scheduler& scheduler_;
  std::set<std::string> unanswered_;
  uint64_t last_key_ = 0;
};

// A tree with one small file, and the request that uploads it.
struct Upload {
  Upload(const std::string& path, const std::string& content) {
    pb::FileEntry file;
    file.set_path(path);
    file.set_kind(pb::FileEntry::FILE);
    file.set_size(content.size());
    file.add_blobs(trees::NameOf(content));
    const trees::Encoded encoded = *trees::Encode({{path, file}});
    tree = encoded.name;
    request.add_blobs(trees::Compress(content));
    for (const auto& [name, blob] : encoded.blobs) request.add_blobs(trees::Compress(blob));
  }

  std::string tree;
  pb::PutBlobsRequest request;
};

}  // namespace muster::sim
