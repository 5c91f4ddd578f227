// Reads a manifest's fields, and keeps track of those that nobody has asked for.
#pragma once

#include <map>
#include <optional>
#include <set>

#include "common/config/yaml.h"
#include "jobspec/formats/draft.h"

namespace muster::jobspec {

class Field;

// One manifest on its way to a draft. After the first error, reading goes on with defaults.
class Reading {
 public:
  explicit Reading(const Submitter& submitter) : submitter_(submitter) {}

  Field Open(const YamlNode& document);
  // With one warning that names all that was not read.
  Result<Draft> Finish();
  // Adds a setting, if there is a value.
  void Set(std::string_view option, const std::string& value, const Field& from);
  void Warn(std::string text);

  Draft& draft() { return draft_; }
  [[nodiscard]] const Submitter& submitter() const { return submitter_; }

 private:
  friend class Field;

  void NameUnread(const YamlNode& node, std::vector<std::string>& names);

  const Submitter& submitter_;
  Draft draft_;
  std::optional<Error> error_;
  std::vector<const YamlNode*> documents_;
  // With the keys that were sought in it and not found.
  std::map<const YamlNode*, std::vector<std::string>> read_;
  std::set<const YamlNode*> skipped_;
};

// It may be absent, and then has no fields and gives the defaults.
class Field {
 public:
  Field(Reading& reading, const YamlNode* node, std::string place)
      : reading_(&reading), node_(node), place_(std::move(place)) {}

  // In any case, with or without underscores.
  Field operator[](std::string_view key) const;
  // The same, but it does not count as read.
  [[nodiscard]] Field Peek(std::string_view key) const;
  // Null, empty lists and empty mappings are absent.
  explicit operator bool() const;
  [[nodiscard]] bool is_mapping() const { return *this && node_->kind == YamlNode::Kind::kMap; }
  [[nodiscard]] Field Or(const Field& other) const { return *this ? *this : other; }

  [[nodiscard]] std::string Text(const std::string& otherwise = "") const;
  [[nodiscard]] uint32_t Count(uint32_t otherwise, uint32_t max) const;
  [[nodiscard]] bool Flag() const;
  // One of these, as spelt here, or empty.
  [[nodiscard]] std::string Choice(std::initializer_list<std::string_view> choices) const;
  // One value alone is a list of one.
  [[nodiscard]] std::vector<Field> Items() const;
  [[nodiscard]] std::vector<std::string> Texts() const;
  // Of a mapping. They do not count as read.
  [[nodiscard]] std::vector<std::string> Keys() const;

  // All in it counts as read.
  void Skip() const;
  void Fail(const Error& error) const;
  // Muster cannot do this, and the job would do other work without it.
  void Block(const std::string& what, const std::string& hint) const;

  // "job.yaml:12: replicas".
  [[nodiscard]] const std::string& place() const { return place_; }
  [[nodiscard]] Reading& reading() const { return *reading_; }

 private:
  Reading* reading_;
  const YamlNode* node_;
  std::string place_;
};

}  // namespace muster::jobspec
