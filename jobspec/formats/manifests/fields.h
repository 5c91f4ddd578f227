// Typed access to a manifest's fields. Tracks which fields were read, in order to warn about the rest.
#pragma once

#include <map>
#include <optional>
#include <set>

#include "common/config/yaml.h"
#include "jobspec/formats/draft.h"

namespace muster::jobspec {

class Field;

// The state of converting one manifest into a Draft. Only the first error is kept: reading goes on with
// default values, and Finish returns that error.
class Reading {
 public:
  explicit Reading(const Submitter& submitter) : submitter_(submitter) {}

  // The root field of `document`, which must outlive this Reading.
  Field Open(const YamlNode& document);
  // Returns the draft, with one warning that lists the keys that were never read. An unread key that looks
  // like a misspelling of a missing key is an error.
  Result<Draft> Finish();
  // Adds the job option `option` to the draft, unless `value` is empty. Errors about the value will point to
  // `from`.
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
  // The nodes that were read, each with the keys that were looked up in it and not found.
  std::map<const YamlNode*, std::vector<std::string>> read_;
  std::set<const YamlNode*> skipped_;
};

// One value in a manifest. A field may be absent; its children are then absent too, and its getters return
// their defaults. A getter that finds a bad value calls Fail and returns the default.
class Field {
 public:
  Field(Reading& reading, const YamlNode* node, std::string place)
      : reading_(&reading), node_(node), place_(std::move(place)) {}

  // The child with this key, ignoring case and underscores. Marks the child as read.
  Field operator[](std::string_view key) const;
  // Like operator[], but does not mark the child as read.
  [[nodiscard]] Field Peek(std::string_view key) const;
  // Whether the field is present. Null, an empty list and an empty mapping count as absent.
  explicit operator bool() const;
  [[nodiscard]] bool is_mapping() const { return *this && node_->kind == YamlNode::Kind::kMap; }
  [[nodiscard]] Field Or(const Field& other) const { return *this ? *this : other; }

  [[nodiscard]] std::string Text(const std::string& otherwise = "") const;
  [[nodiscard]] uint32_t Count(uint32_t otherwise, uint32_t max) const;
  [[nodiscard]] bool Flag() const;
  // The entry of `choices` that equals the value, ignoring case. Empty if the field is absent.
  [[nodiscard]] std::string Choice(std::initializer_list<std::string_view> choices) const;
  // The items of a list. Any other value counts as a list of one item.
  [[nodiscard]] std::vector<Field> Items() const;
  [[nodiscard]] std::vector<std::string> Texts() const;
  // The keys of a mapping. Does not mark their values as read.
  [[nodiscard]] std::vector<std::string> Keys() const;

  // Marks the field and everything below it as read.
  void Skip() const;
  // Records `error` at this field's place, unless the Reading already has an error.
  void Fail(const Error& error) const;
  // Records that the field asks for a feature that Muster lacks (see Draft::obstacles), and skips the field.
  void Block(const std::string& what, const std::string& hint) const;

  // Where the field was written: "job.yaml:12: replicas".
  [[nodiscard]] const std::string& place() const { return place_; }
  [[nodiscard]] Reading& reading() const { return *reading_; }

 private:
  Reading* reading_;
  const YamlNode* node_;
  std::string place_;
};

}  // namespace muster::jobspec
