// Changes keys in a YAML configuration file, and leaves the rest of the administrator's text as it is.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "common/base/result.h"

namespace muster::host {

// A file's text in memory. The caller writes text() back.
class ConfigText {
 public:
  // If there is no file at `path`, starts from the text `fresh`.
  static Result<ConfigText> Load(const std::string& path, const std::string& fresh);

  // The values of a top-level key; a scalar gives one value. Empty if the key is not set.
  [[nodiscard]] std::vector<std::string> Get(const std::string& key) const;
  // Set and SetList fail, and change nothing, if the file's layout does not allow replacing the key's lines.
  Status Set(const std::string& key, const std::string& value);
  Status SetList(const std::string& key, const std::vector<std::string>& values);

  [[nodiscard]] const std::string& path() const { return path_; }
  [[nodiscard]] const std::string& text() const { return text_; }
  [[nodiscard]] bool is_new() const { return !saved_; }
  [[nodiscard]] bool changed() const { return saved_ != text_; }

 private:
  Status Put(const std::string& key, const std::vector<std::string>& values, const std::string& written);

  std::string path_;
  std::string text_;
  // The text as loaded. Absent if there was no file.
  std::optional<std::string> saved_;
};

}  // namespace muster::host
