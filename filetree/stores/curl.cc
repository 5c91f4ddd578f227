#include "filetree/stores/curl.h"

#include <curl/curl.h>
#include <dlfcn.h>

#include <array>
#include <mutex>

#include "common/net/stream.h"

namespace muster::stores {
namespace {

constexpr size_t kMaxResponseBytes = size_t{16} << 20;

// Linked in the usual way, its thirty libraries would slow the start of every job.
struct Curl {
  template <typename Function>
  Function* Find(const char* name) const {
    return library == nullptr ? nullptr : reinterpret_cast<Function*>(dlsym(library, name));
  }

  void* library = dlopen("libcurl.so.4", RTLD_NOW | RTLD_LOCAL);
  decltype(&curl_easy_init) init = Find<decltype(curl_easy_init)>("curl_easy_init");
  decltype(&curl_easy_reset) reset = Find<decltype(curl_easy_reset)>("curl_easy_reset");
  decltype(&curl_easy_setopt) set = Find<decltype(curl_easy_setopt)>("curl_easy_setopt");
  decltype(&curl_easy_perform) perform = Find<decltype(curl_easy_perform)>("curl_easy_perform");
  decltype(&curl_easy_getinfo) get = Find<decltype(curl_easy_getinfo)>("curl_easy_getinfo");
  decltype(&curl_slist_append) append = Find<decltype(curl_slist_append)>("curl_slist_append");
  decltype(&curl_slist_free_all) free_list = Find<decltype(curl_slist_free_all)>("curl_slist_free_all");
  std::mutex mutex;
  // Each keeps its connections open.
  std::vector<CURL*> idle;
};

size_t AppendToBody(char* bytes, size_t /*one*/, size_t count, void* body) {
  return static_cast<std::string*>(body)->append(bytes, count).size() > kMaxResponseBytes ? 0 : count;
}

int PrepareSocket(void* /*unused*/, curl_socket_t socket, curlsocktype /*purpose*/) {
  net::YieldToOtherTraffic(socket);
  return CURL_SOCKOPT_OK;
}

void Configure(const Curl& curl, CURL* handle, const WebRequest& request) {
  constexpr long kConnectSeconds = 5;
  constexpr long kStalledSeconds = 20;
  curl.set(handle, CURLOPT_URL, request.url.c_str());
  curl.set(handle, CURLOPT_CUSTOMREQUEST, request.method.c_str());
  curl.set(handle, CURLOPT_PATH_AS_IS, 1L);
  curl.set(handle, CURLOPT_NOSIGNAL, 1L);
  curl.set(handle, CURLOPT_CONNECTTIMEOUT, kConnectSeconds);
  curl.set(handle, CURLOPT_LOW_SPEED_LIMIT, 1L);
  curl.set(handle, CURLOPT_LOW_SPEED_TIME, kStalledSeconds);
  curl.set(handle, CURLOPT_BUFFERSIZE, long{256} << 10);
  curl.set(handle, CURLOPT_SOCKOPTFUNCTION, PrepareSocket);
  curl.set(handle, CURLOPT_WRITEFUNCTION, AppendToBody);
  if (!request.proxy.empty()) curl.set(handle, CURLOPT_PROXY, request.proxy.c_str());
  if (!request.no_proxy.empty()) curl.set(handle, CURLOPT_NOPROXY, request.no_proxy.c_str());
  if (!request.ca_file.empty()) curl.set(handle, CURLOPT_CAINFO, request.ca_file.c_str());
  if (request.method != "PUT") return;
  curl.set(handle, CURLOPT_POSTFIELDSIZE_LARGE, static_cast<curl_off_t>(request.body.size()));
  curl.set(handle, CURLOPT_POSTFIELDS, request.body.empty() ? "" : &request.body.front());
}

}  // namespace

Result<WebResponse> Perform(const WebRequest& request) {
  // Never destroyed: threads may use it while the process exits.
  static Curl& curl = *new Curl();
  if (curl.init == nullptr)
    return Error{ErrorCode::kFailed, "a bucket needs libcurl, which this host lacks", "install curl"};
  std::unique_lock lock(curl.mutex);
  if (curl.idle.empty()) curl.idle.push_back(curl.init());
  CURL* handle = curl.idle.back();
  curl.idle.pop_back();
  lock.unlock();

  WebResponse response;
  std::array<char, CURL_ERROR_SIZE> complaint{};
  curl_slist* headers = curl.append(nullptr, "Expect:");
  if (request.method == "PUT") headers = curl.append(headers, "Content-Type: application/octet-stream");
  for (const std::string& header : request.headers) headers = curl.append(headers, header.c_str());
  Configure(curl, handle, request);
  curl.set(handle, CURLOPT_HTTPHEADER, headers);
  curl.set(handle, CURLOPT_WRITEDATA, &response.body);
  curl.set(handle, CURLOPT_ERRORBUFFER, complaint.data());
  const CURLcode code = curl.perform(handle);
  curl.get(handle, CURLINFO_RESPONSE_CODE, &response.status);
  curl.reset(handle);
  curl.free_list(headers);

  lock.lock();
  curl.idle.push_back(handle);
  if (code == CURLE_OK) return response;
  return Error{ErrorCode::kUnavailable, complaint[0] != '\0' ? complaint.data() : "the request failed"};
}

}  // namespace muster::stores
