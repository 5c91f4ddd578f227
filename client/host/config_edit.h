// Changes keys of a configuration, and leaves the rest of the administrator's text as it is.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "common/base/result.h"

namespace muster::host {

class ConfigText {
 public:
  // `fresh` stands for a file that does not exist.
  static Result<ConfigText> Load(const std::string& path, const std::string& fresh);

  // Empty if the key is not set. A scalar is a list of one.
  [[nodiscard]] std::vector<std::string> Get(const std::string& key) const;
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
  std::optional<std::string> saved_;
};

}  // namespace muster::host
