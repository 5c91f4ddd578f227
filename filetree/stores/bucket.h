// An S3 bucket. Every request goes to an address that is signed by AWS's Signature Version 4, so a node that
// is given such an address needs no key. The calls block, and are thread-safe.
#pragma once

#include <functional>
#include <map>

#include "common/base/units.h"
#include "common/os/process.h"
#include "filetree/stores/curl.h"

namespace muster::stores {

struct BucketAccess {
  // Such as https://s3.example.org:9000. Empty: AWS.
  std::string endpoint;
  std::string region = "us-east-1";
  // Without a key, requests are anonymous.
  std::string key_id = {};
  std::string secret = {};
  std::string session_token = {};
  // Has the proxy and the file of authorities for each request.
  WebRequest defaults = {};
};

// The keys of one profile of a file like ~/.aws/credentials or ~/.aws/config, in small letters.
Result<std::map<std::string, std::string>> ParseAwsProfile(std::string_view bytes,
                                                           const std::string& profile);
// Takes the key of the profile "default" from a file like ~/.aws/credentials.
Status ReadCredentials(const std::string& path, BucketAccess& access);
// What AWS's own tools would use, by the variables AWS_* and the files in ~/.aws.
Result<BucketAccess> AccessOfUser(const Environment& environment);
Status CheckEndpoint(const std::string& endpoint);

struct BucketUrl {
  std::string bucket;
  // Without a slash at its end. May be empty. As for AWS's tools, that of s3://a//b is "/b".
  std::string prefix;
};
// Parses s3://BUCKET/PREFIX.
Result<BucketUrl> ParseBucketUrl(std::string_view url);

struct ObjectPage {
  struct Object {
    std::string key;
    uint64_t size = 0;
    std::string etag;
  };
  std::vector<Object> objects;
  // Empty on the last page.
  std::string next;
};
// Parses the answer to ListObjectsV2.
Result<ObjectPage> ParseObjectPage(const std::string& xml);

struct Retrying {
  // For how long a request is tried again, beyond its first four tries.
  Millis patience = {};
  // Optional. Called, on any thread, before each of those later tries.
  std::function<void(const Error&)> on_wait = {};
};

// Sends a request to a signed address, and returns the body. Tries again where S3 says that this may help,
// and in the end fails with kUnavailable. A missing object is kNotFound, and one that has changed is
// kConflict.
Result<std::string> CallBucket(const WebRequest& request, const Retrying& retrying = {});

class Bucket {
 public:
  Bucket(BucketAccess access, std::string name) : access_(std::move(access)), name_(std::move(name)) {}

  // A request whose address is good for 15 minutes from `now`, in seconds since 1970.
  [[nodiscard]] WebRequest Sign(const std::string& method, const std::string& key,
                                std::map<std::string, std::string> query = {},
                                time_t now = time(nullptr)) const;
  // The objects whose keys begin with `prefix`. Fails with kTooLarge if there are over `most`.
  [[nodiscard]] Result<std::vector<ObjectPage::Object>> List(const std::string& prefix, size_t most,
                                                             const Retrying& retrying = {}) const;

 private:
  BucketAccess access_;
  std::string name_;
};

}  // namespace muster::stores
