#include "jobspec/formats/manifests/fields.h"

#include <algorithm>

#include "common/base/format.h"
#include "common/base/text.h"
#include "common/base/units.h"

namespace muster::jobspec {
namespace {

using Kind = YamlNode::Kind;

std::string Bare(std::string_view key) { return ReplaceAll(Lower(key), "_", ""); }

bool IsEmpty(const YamlNode& node) { return node.kind != Kind::kScalar && node.children.empty(); }

// Kubernetes has many keys that only extend another, such as imagePullPolicy.
std::optional<std::string> SlipFor(const std::string& key, const std::vector<std::string>& sought) {
  constexpr size_t kShortest = 5;
  auto closest = key.size() < kShortest ? std::nullopt : Closest(key, sought);
  return closest && std::abs(std::ssize(*closest) - std::ssize(key)) <= 1 ? closest : std::nullopt;
}

}  // namespace

Field Reading::Open(const YamlNode& document) {
  if (read_.try_emplace(&document).second) documents_.push_back(&document);
  return {*this, &document, document.place};
}

void Reading::NameUnread(const YamlNode& node, std::vector<std::string>& names) {
  if (skipped_.contains(&node)) return;
  for (const YamlNode& child : node.children) {
    if (read_.contains(&child)) {
      NameUnread(child, names);
    } else if (const auto meant = SlipFor(child.key, read_[&node]); meant && !error_) {
      error_ = Invalid(child.place + ": unknown key " + Quoted(child.key), "did you mean '" + *meant + "'?");
    } else if (!IsEmpty(child)) {
      names.push_back(Shorten(Printable(child.key.empty() ? node.key : child.key), 64));
    }
  }
}

Result<Draft> Reading::Finish() {
  constexpr size_t kMostNamed = 40;
  std::vector<std::string> names;
  for (const YamlNode* document : documents_) NameUnread(*document, names);
  if (error_) return *error_;
  std::ranges::sort(names);
  names.erase(std::ranges::unique(names).begin(), names.end());
  const std::string rest = names.size() > kMostNamed ? Format(" and {} more", names.size() - kMostNamed) : "";
  names.resize(std::min(names.size(), kMostNamed));
  if (!names.empty()) Warn("without effect here: " + Join(names, ", ") + rest);
  return std::move(draft_);
}

void Reading::Set(std::string_view option, const std::string& value, const Field& from) {
  if (!value.empty()) draft_.settings.push_back({FindOption(option), value, from.place()});
}

void Reading::Warn(std::string text) {
  constexpr size_t kMostWarnings = 100;
  std::vector<std::string>& warnings = draft_.warnings;
  if (warnings.size() < kMostWarnings && std::ranges::count(warnings, text) == 0)
    warnings.push_back(std::move(text));
}

Field Field::Peek(std::string_view key) const {
  if (*this && node_->kind != Kind::kMap)
    Fail(Invalid("expected keys and values below it", "check the indentation"));
  if (!*this || node_->kind != Kind::kMap) return {*reading_, nullptr, place_};
  auto found = std::ranges::find(node_->children, key, &YamlNode::key);
  if (found == node_->children.end())
    found =
        std::ranges::find(node_->children, Bare(key), [](const YamlNode& child) { return Bare(child.key); });
  if (found == node_->children.end()) return {*reading_, nullptr, place_};
  return {*reading_, &*found, found->place + ": " + Printable(found->key)};
}

Field Field::operator[](std::string_view key) const {
  Field field = Peek(key);
  if (field.node_ != nullptr) {
    reading_->read_.try_emplace(field.node_);
  } else if (*this) {
    reading_->read_[node_].emplace_back(key);
  }
  return field;
}

Field::operator bool() const { return node_ != nullptr && !IsEmpty(*node_); }

std::string Field::Text(const std::string& otherwise) const {
  const auto text = *this ? node_->Text() : otherwise;
  if (!text.ok()) Fail(text.error());
  return text.ok() ? *text : otherwise;
}

uint32_t Field::Count(uint32_t otherwise, uint32_t max) const {
  const auto count = *this ? ParseInteger(Text(), 0, max) : otherwise;
  if (!count.ok()) Fail(count.error());
  return count.ok() ? static_cast<uint32_t>(*count) : otherwise;
}

bool Field::Flag() const {
  const auto flag = ParseBool(Text("false"));
  if (!flag.ok()) Fail(flag.error());
  return flag.ok() && *flag;
}

std::string Field::Choice(std::initializer_list<std::string_view> choices) const {
  const std::string text = Text();
  const auto* const found = std::ranges::find(choices, Lower(text), Lower);
  if (found == choices.end() && !text.empty())
    Fail(Invalid(Quoted(text) + " is none of " + Join(choices, ", ")));
  return found == choices.end() ? "" : std::string(*found);
}

std::vector<Field> Field::Items() const {
  if (!*this) return {};
  if (node_->kind != Kind::kList) return {*this};
  std::vector<Field> items;
  for (const YamlNode& item : node_->children) {
    reading_->read_.try_emplace(&item);
    items.emplace_back(*reading_, &item, item.place + ": " + Printable(node_->key));
  }
  return items;
}

std::vector<std::string> Field::Texts() const {
  std::vector<std::string> texts;
  for (const Field& item : Items()) {
    if (!item) item.Fail(item.node_->Text().error());
    texts.push_back(item.Text());
  }
  return texts;
}

std::vector<std::string> Field::Keys() const {
  constexpr size_t kMostKeys = 1000;
  std::vector<std::string> keys;
  if (!*this) return keys;
  if (node_->kind != Kind::kMap || node_->children.size() > kMostKeys) {
    Fail(Invalid(Format("expected up to {} keys and values below it", kMostKeys), "check the indentation"));
    return keys;
  }
  for (const YamlNode& child : node_->children) keys.push_back(child.key);
  return keys;
}

void Field::Skip() const { reading_->skipped_.insert(node_); }

void Field::Fail(const Error& error) const {
  if (!reading_->error_) reading_->error_ = error.At(place_);
}

void Field::Block(const std::string& what, const std::string& hint) const {
  Skip();
  reading_->draft_.obstacles.push_back(Invalid(place_ + ": " + what, hint));
}

}  // namespace muster::jobspec
