// Tells by a file's name which tool makes a Python environment from it. python/muster/_job_upload.py does
// too.
#pragma once

#include <string_view>

namespace muster {

enum class Installer { kPip, kUv, kConda };

inline Installer InstallerOf(std::string_view path) {
  if (path.ends_with("/uv.lock") || path.ends_with("/pyproject.toml")) return Installer::kUv;
  return path.ends_with(".yml") || path.ends_with(".yaml") ? Installer::kConda : Installer::kPip;
}

}  // namespace muster
