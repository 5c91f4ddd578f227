// Known errors in a job's output.
#pragma once

#include <memory>
#include <span>

#include "common/config/yaml.h"
#include "proto/health.pb.h"

namespace re2 {
class RE2;
}

namespace muster::diagnosis {

struct Signature {
  std::string name;
  std::shared_ptr<const re2::RE2> pattern = {};
  pb::Fault::Value fault = pb::Fault::CODE;
  // It is what a rank says when another has failed.
  bool follows = false;
  std::string advice = {};
};

Result<std::vector<Signature>> ReadSignatures(const YamlNode& list);
// The first of the site's, or else of Muster's own. Null if none matches.
const Signature* Match(std::string_view text, std::span<const Signature> site);

}  // namespace muster::diagnosis
