// Signatures: patterns that recognise known errors in a job's output, each with its kind of fault and advice.
#pragma once

#include <memory>
#include <optional>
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
  // A rank prints this error when another rank has failed, so it is a consequence and not the cause.
  bool follows = false;
  std::string advice = {};
};

Result<std::vector<Signature>> ReadSignatures(const YamlNode& list);
// The first matching signature among `site`, or else among the built-in ones. Null if none matches.
const Signature* Match(std::string_view text, std::span<const Signature> site);

// For the signature of a failed link, whose pattern has a group named "peer": the address that this group
// finds in `text`, which may be empty. Nullopt for other signatures.
std::optional<std::string> PeerIn(std::string_view text, const Signature& signature);

}  // namespace muster::diagnosis
