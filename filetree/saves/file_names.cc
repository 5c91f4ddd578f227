#include "filetree/saves/file_names.h"

#include <algorithm>
#include <initializer_list>

#include "common/base/text.h"
#include "common/os/files.h"

namespace muster::saves {
namespace {

using Words = std::initializer_list<std::string_view>;

bool IsDigit(char character) { return character >= '0' && character <= '9'; }

bool HasExtension(std::string_view path, Words extensions) {
  const std::string name = Lower(BaseName(path));
  const size_t dot = name.rfind('.');
  return dot != std::string::npos && std::ranges::count(extensions, name.substr(dot + 1)) != 0;
}

// Words are runs of letters.
bool HasWord(std::string_view text, Words words) {
  std::string spaced = Lower(text);
  std::ranges::replace_if(spaced, [](char character) { return character < 'a' || character > 'z'; }, ' ');
  return std::ranges::any_of(Split(spaced, ' '),
                             [&](std::string_view word) { return std::ranges::count(words, word) != 0; });
}

bool HasWeightsExtension(std::string_view path) {
  return HasExtension(
      path, {"pt", "pth", "ckpt", "safetensors", "bin", "distcp", "npz", "npy", "pkl", "pickle", "h5", "hdf5",
             "keras", "msgpack", "onnx", "gguf", "joblib", "tar", "zip"});
}

}  // namespace

bool IsRotatingLogName(std::string_view path) {
  return HasExtension(path, {"log"}) || WithoutNumbers(BaseName(path)).find(".log.#") != std::string::npos;
}

bool IsLogName(std::string_view path) {
  const std::string name = BaseName(path);
  const bool is_plain_text = name.find('.') == std::string::npos || HasExtension(name, {"txt"});
  // The SDK puts a function's value or exception there, under a new name in each attempt.
  return path.starts_with(".muster-function/") || IsRotatingLogName(name) ||
         HasExtension(name, {"out", "err", "wandb"}) || HasWord(name, {"tfevents"}) ||
         (is_plain_text && HasWord(name, {"log", "logs", "stdout", "stderr"}));
}

bool IsLongLivedName(std::string_view path) {
  return HasExtension(path, {"csv", "tsv", "jsonl", "ndjson", "lock", "pid", "db", "db-wal", "db-shm",
                             "sqlite", "sqlite-wal", "sqlite-shm", "sqlite3", "swp"});
}

bool IsCheckpointName(std::string_view path) {
  return !IsLogName(path) && !IsLongLivedName(path) &&
         (HasWeightsExtension(path) || HasWord(path, {"checkpoint", "checkpoints", "ckpt", "ckpts"}) ||
          HasWord(BaseName(path), {"model", "weights", "optimizer", "shard"}));
}

bool IsCheckpointDirName(std::string_view path) {
  const std::string name = BaseName(path);
  if (std::ranges::all_of(name, IsDigit)) return IsCheckpointName(path);
  return HasDigit(name) && HasWord(name, {"checkpoint", "ckpt", "step", "epoch", "iter", "iteration"});
}

bool IsTrainedStateName(std::string_view path) {
  return HasExtension(path, {"pt", "pth", "ckpt", "safetensors", "distcp", "keras"}) ||
         HasWord(path, {"checkpoint", "checkpoints", "ckpt", "ckpts", "out", "output", "outputs", "runs",
                        "results", "logs"});
}

bool IsAncillaryName(std::string_view path) {
  const bool names_settings =
      HasWord(BaseName(path), {"config", "configuration", "cfg", "args", "arguments", "hparams", "settings",
                               "options", "opts", "flags", "requirements", "command", "environment"});
  return names_settings || IsLogName(path) || IsLongLivedName(path) ||
         HasWord(DirName(path), {"wandb", "mlruns", "hydra"}) ||
         HasExtension(path, {"yaml", "yml", "toml", "ini", "conf", "gin", "py", "sh", "md", "html", "pdf",
                             "png", "jpg", "jpeg", "svg", "patch", "diff"});
}

bool IsVenvMarker(std::string_view name) { return name == "pyvenv.cfg" || name == "conda-meta"; }

bool IsPartOfVenv(std::string_view dir, bool is_conda, std::string_view name) {
  // Packages may put any name there. Restoring one would make a restart take the environment for installed.
  if (is_conda || HasWord(BaseName(dir), {"venv", "virtualenv"})) return !IsTrainedStateName(name);
  const Words parts = {"pyvenv.cfg", "bin", "lib",        "lib64", "include",     "share",
                       "etc",        "man", ".gitignore", ".lock", "CACHEDIR.TAG"};
  return std::ranges::count(parts, name) != 0;
}

bool HasDigit(std::string_view name) { return std::ranges::any_of(name, IsDigit); }

std::string WithoutNumbers(std::string_view path) {
  std::string pattern;
  for (const char character : path) {
    if (!IsDigit(character)) {
      pattern += character;
    } else if (!pattern.ends_with('#')) {
      pattern += '#';
    }
  }
  return pattern;
}

}  // namespace muster::saves
