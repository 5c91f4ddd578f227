#include "filetree/stores/bucket.h"

#include <algorithm>
#include <array>
#include <boost/property_tree/xml_parser.hpp>
#include <sstream>
#include <thread>

#include "common/base/format.h"
#include "common/base/text.h"
#include "common/net/event_loop.h"
#include "common/net/pki.h"
#include "common/os/files.h"

namespace muster::stores {
namespace {

using Xml = boost::property_tree::ptree;
using Profile = std::map<std::string, std::string>;

constexpr size_t kMaxProfileBytes = size_t{1} << 20;

Result<Xml> ParseXml(const std::string& text) {
  // The parser takes a frame of the stack for each open element.
  constexpr int kMaxDepth = 100;
  int depth = 0;
  for (size_t at = text.find('<'); at != std::string::npos && depth <= kMaxDepth;
       at = text.find('<', at + 1)) {
    const size_t end = text.find_first_of("<>", at + 1);
    if (end != std::string::npos && text[end - 1] != '/')
      depth = std::max(0, depth + (text[at + 1] == '/' ? -1 : 1));
  }
  const Error malformed{ErrorCode::kFailed, "the answer is not S3's", "check the endpoint"};
  if (depth > kMaxDepth) return malformed;
  std::istringstream input(text);
  Xml xml;
  try {
    boost::property_tree::read_xml(input, xml);
  } catch (const boost::property_tree::xml_parser_error&) {
    return malformed;
  }
  return xml;
}

// Signatures need exactly this encoding, which leaves fewer characters alone than URLs may.
std::string EncodeForSignature(std::string_view text, std::string_view kept = "") {
  std::string encoded;
  for (const char letter : text) {
    const bool is_plain = (letter >= '0' && letter <= '9') ||
                          ((letter | 0x20) >= 'a' && (letter | 0x20) <= 'z') ||
                          std::string_view("-._~").find(letter) != std::string_view::npos ||
                          kept.find(letter) != std::string_view::npos;
    encoded += is_plain ? std::string(1, letter) : Format("%{:02X}", static_cast<unsigned char>(letter));
  }
  return encoded;
}

std::string JoinQuery(const Profile& query) {
  std::vector<std::string> pairs;
  pairs.reserve(query.size());
  for (const auto& [name, value] : query) pairs.push_back(name + "=" + EncodeForSignature(value));
  return Join(pairs, "&");
}

Error ErrorOfAnswer(const WebResponse& response) {
  constexpr size_t kWidth = 200;
  const auto xml = ParseXml(response.body);
  const std::string code = xml.ok() ? xml->get("Error.Code", "") : "";
  const std::string text = Shorten(Printable(code.empty() ? Format("status {}", response.status)
                                                          : code + ": " + xml->get("Error.Message", "")),
                                   kWidth);
  if (response.status >= 500 || response.status == 429 || response.status == 408 || response.status == 409 ||
      code == "RequestTimeout")
    return {ErrorCode::kUnavailable, text};
  if (code == "NoSuchBucket") return {ErrorCode::kFailed, text, "check the bucket's name, and the endpoint"};
  if (code == "NoSuchKey") return {ErrorCode::kNotFound, text};
  if (response.status == 412) return {ErrorCode::kConflict, "it changed while it was being read"};
  if (response.status == 403)
    return {ErrorCode::kDenied, text, "check the credentials, and this host's clock"};
  return {ErrorCode::kFailed, text, "check the region and the endpoint"};
}

void TakeKey(Profile profile, BucketAccess& access) {
  access.key_id = profile["aws_access_key_id"];
  access.secret = profile["aws_secret_access_key"];
  access.session_token = profile["aws_session_token"];
}

}  // namespace

Result<Profile> ParseAwsProfile(std::string_view bytes, const std::string& profile) {
  MUSTER_ASSIGN(const std::string text, NormalizeTextFile(bytes));
  Profile keys;
  bool is_inside = false;
  for (const std::string_view raw : Split(text, '\n')) {
    const std::string_view line = Trim(raw);
    if (line.starts_with('[')) {
      std::string_view name = Trim(line.substr(1, line.find(']') - 1));
      if (name.starts_with("profile ")) name = Trim(name.substr(name.find(' ')));
      is_inside = name == profile;
    } else if (const size_t equals = line.find_first_of("=:");
               is_inside && equals != std::string_view::npos) {
      std::string_view value = Trim(line.substr(equals + 1));
      if (value.size() >= 2 && value.front() == value.back() && (value[0] == '"' || value[0] == '\''))
        value = Trim(value.substr(1, value.size() - 2));
      if (!value.empty()) keys[Lower(Trim(line.substr(0, equals)))] = value;
    }
  }
  return keys;
}

Status ReadCredentials(const std::string& path, BucketAccess& access) {
  const auto bytes = ReadFile(path, kMaxProfileBytes);
  if (!bytes.ok()) return Error{ErrorCode::kFailed, bytes.error().message};
  MUSTER_ASSIGN(Profile profile, ParseAwsProfile(*bytes, "default"));
  TakeKey(std::move(profile), access);
  if (!access.key_id.empty() && !access.secret.empty()) return {};
  return Invalid(path + " has no key",
                 "below a line [default], write aws_access_key_id = ... and aws_secret_access_key = ...");
}

Result<BucketAccess> AccessOfUser(const Environment& environment) {
  const auto first_of = [&](std::initializer_list<const char*> names, const std::string& otherwise = "") {
    for (const char* name : names) {
      if (environment.contains(name) && !environment.at(name).empty()) return environment.at(name);
    }
    return otherwise;
  };
  Profile profile;
  for (const std::string& path :
       {first_of({"AWS_SHARED_CREDENTIALS_FILE"}, first_of({"HOME"}) + "/.aws/credentials"),
        first_of({"AWS_CONFIG_FILE"}, first_of({"HOME"}) + "/.aws/config")}) {
    const auto bytes = ReadFile(path, kMaxProfileBytes);
    auto keys = bytes.ok() ? ParseAwsProfile(*bytes, first_of({"AWS_PROFILE"}, "default")) : Profile();
    if (!keys.ok()) return keys.error().At(path);
    profile.merge(*keys);
  }
  BucketAccess access{.endpoint =
                          first_of({"AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"}, profile["endpoint_url"])};
  MUSTER_TRY(CheckEndpoint(access.endpoint));
  access.region = first_of({"AWS_REGION", "AWS_DEFAULT_REGION"},
                           profile.contains("region") ? profile["region"] : access.region);
  access.defaults.proxy = access.endpoint.starts_with("http://") ? first_of({"http_proxy"})
                                                                 : first_of({"https_proxy", "HTTPS_PROXY"});
  access.defaults.no_proxy = first_of({"no_proxy", "NO_PROXY"});
  access.defaults.ca_file = first_of({"AWS_CA_BUNDLE"}, profile["ca_bundle"]);
  if (const std::string key_id = first_of({"AWS_ACCESS_KEY_ID"}); !key_id.empty()) {
    profile = {{"aws_access_key_id", std::string(Trim(key_id))},
               {"aws_secret_access_key", std::string(Trim(first_of({"AWS_SECRET_ACCESS_KEY"})))},
               {"aws_session_token", std::string(Trim(first_of({"AWS_SESSION_TOKEN"})))}};
  }
  TakeKey(std::move(profile), access);
  return access;
}

Status CheckEndpoint(const std::string& endpoint) {
  const bool is_web = endpoint.starts_with("https://") || endpoint.starts_with("http://");
  const std::string host = is_web ? endpoint.substr(endpoint.find("//") + 2) : "";
  const size_t end = host.find_first_of("/?#@ ");
  if (endpoint.empty() || (!host.empty() && Printable(host) == host &&
                           (end == std::string::npos || (end > 0 && host.substr(end) == "/"))))
    return {};
  return Invalid(Quoted(endpoint) + " is no endpoint", "write https://HOST or https://HOST:PORT");
}

Result<BucketUrl> ParseBucketUrl(std::string_view url) {
  constexpr std::string_view kScheme = "s3://";
  const std::string_view rest = url.substr(std::min(url.size(), kScheme.size()));
  BucketUrl parsed{std::string(rest.substr(0, rest.find('/'))), ""};
  if (Lower(url.substr(0, kScheme.size())) != kScheme || parsed.bucket.empty() ||
      EncodeForSignature(parsed.bucket) != parsed.bucket)
    return Invalid(Quoted(url) + " names no bucket", "write s3://BUCKET/PREFIX");
  parsed.prefix = rest.substr(std::min(rest.size(), parsed.bucket.size() + 1));
  parsed.prefix.erase(parsed.prefix.find_last_not_of('/') + 1);
  return parsed;
}

Result<ObjectPage> ParseObjectPage(const std::string& xml) {
  const Error malformed{ErrorCode::kFailed, "the answer is no list of objects", "check the endpoint"};
  MUSTER_ASSIGN(const Xml parsed, ParseXml(xml));
  const auto result = parsed.get_child_optional("ListBucketResult");
  if (!result) return malformed;
  ObjectPage page;
  for (const auto& [name, child] : *result) {
    if (name != "Contents") continue;
    const std::optional<uint64_t> size = ParseDigits(child.get("Size", ""));
    if (!size) return malformed;
    page.objects.push_back({child.get("Key", ""), *size, Printable(child.get("ETag", ""))});
  }
  if (result->get("IsTruncated", "") != "true") return page;
  page.next = result->get("NextContinuationToken", "");
  if (page.next.empty()) return malformed;
  return page;
}

Result<std::string> CallBucket(const WebRequest& request, const Retrying& retrying) {
  constexpr int kTries = 4;
  constexpr int kMostDoublings = 6;
  const Millis give_up_at = net::MonotonicNow() + retrying.patience;
  for (int tries = 1;; ++tries) {
    auto response = Perform(request);
    if (response.ok() && response->status / 100 == 2) return std::move(response->body);
    const Error error = response.ok() ? ErrorOfAnswer(*response) : response.error();
    if (error.code != ErrorCode::kUnavailable || (tries >= kTries && net::MonotonicNow() >= give_up_at))
      return error;
    if (tries >= kTries && retrying.on_wait) retrying.on_wait(error);
    std::this_thread::sleep_for(Millis(RandomSeed() % (uint64_t{100} << std::min(tries, kMostDoublings))));
  }
}

WebRequest Bucket::Sign(const std::string& method, const std::string& key, Profile query, time_t now) const {
  // A name with dots would not match AWS's certificate as a part of the host's name.
  const bool is_in_host = access_.endpoint.empty() && name_.find('.') == std::string::npos;
  std::string origin = !access_.endpoint.empty()
                           ? access_.endpoint
                           : Format("https://{}s3.{}.amazonaws.com", is_in_host ? name_ + "." : "",
                                    EncodeForSignature(access_.region));
  if (origin.ends_with('/')) origin.pop_back();
  // libcurl leaves a scheme's usual port out of the Host header.
  if (origin.ends_with(origin.starts_with("https") ? ":443" : ":80")) origin.erase(origin.rfind(':'));
  const std::string path =
      EncodeForSignature(is_in_host ? "/" + key : "/" + name_ + (key.empty() ? "" : "/" + key), "/");
  WebRequest request = access_.defaults;
  request.method = method;
  request.url = origin + path + (query.empty() ? "" : "?" + JoinQuery(query));
  if (access_.key_id.empty()) return request;

  tm utc{};
  std::array<char, 32> stamp{};
  strftime(stamp.data(), stamp.size(), "%Y%m%dT%H%M%SZ", gmtime_r(&now, &utc));
  const std::array<std::string, 4> scope = {std::string(stamp.data(), 8), access_.region, "s3",
                                            "aws4_request"};
  query.insert({{"X-Amz-Algorithm", "AWS4-HMAC-SHA256"},
                {"X-Amz-Credential", access_.key_id + "/" + Join(scope, "/")},
                {"X-Amz-Date", stamp.data()},
                {"X-Amz-Expires", "900"},
                {"X-Amz-SignedHeaders", "host"}});
  if (!access_.session_token.empty()) query["X-Amz-Security-Token"] = access_.session_token;
  const std::string canonical = Format("{}\n{}\n{}\nhost:{}\n\nhost\nUNSIGNED-PAYLOAD", method, path,
                                       JoinQuery(query), origin.substr(origin.find("//") + 2));
  std::string signing_key = "AWS4" + access_.secret;
  for (const std::string& part : scope) signing_key = FromHex(net::HmacSha256(signing_key, part));
  const std::string text =
      Format("AWS4-HMAC-SHA256\n{}\n{}\n{}", stamp.data(), Join(scope, "/"), net::Sha256(canonical));
  request.url = Format("{}{}?{}&X-Amz-Signature={}", origin, path, JoinQuery(query),
                       net::HmacSha256(signing_key, text));
  return request;
}

Result<std::vector<ObjectPage::Object>> Bucket::List(const std::string& prefix, size_t most,
                                                     const Retrying& retrying) const {
  std::vector<ObjectPage::Object> objects;
  Profile query = {{"list-type", "2"}, {"prefix", prefix}};
  // A page may be empty and still not be the last.
  for (size_t pages = 0; std::max(objects.size(), pages) <= most; ++pages) {
    MUSTER_ASSIGN(const std::string xml, CallBucket(Sign("GET", "", query), retrying));
    MUSTER_ASSIGN(ObjectPage page, ParseObjectPage(xml));
    std::ranges::move(page.objects, std::back_inserter(objects));
    if (page.next.empty() && objects.size() <= most) return objects;
    if (std::exchange(query["continuation-token"], page.next) == page.next && objects.size() <= most)
      return Error{ErrorCode::kFailed, "the bucket gives the same page again and again"};
  }
  return Error{ErrorCode::kTooLarge, Format("it has over {} objects", most),
               "pack small files into archives"};
}

}  // namespace muster::stores
