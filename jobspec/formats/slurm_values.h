// Parses the values of Slurm options that apply to both jobs and steps. Errors name the option.
#pragma once

#include <string>
#include <vector>

#include "jobspec/formats/slurm_options.h"

namespace muster::jobspec {

struct GpuRequest {
  std::string type;
  uint32_t total = 0;
  uint32_t per_node = 0;
  uint32_t per_task = 0;
  // Parts of a GPU on each node. With any, the counts above are 0.
  uint32_t shards = 0;
  // What was asked for but has no effect: a resource other than GPUs, such as "--gres=VRAM:12G", or an
  // unsupported "--gpu-bind".
  std::vector<std::string> ineffective;
};
// Reads --gres, --gpus, --gpus-per-node and --gpus-per-task.
Result<GpuRequest> ReadGpus(const SlurmOptions& options);

// The minimum and maximum of --nodes. Both are 0 if the option was not given.
Result<std::pair<uint32_t, uint32_t>> ReadNodeRange(const SlurmOptions& options);
// The host list of --exclude or of --nodelist, for which --nodefile may stand. A value with a slash names a
// file, relative to `dir`; with an empty `dir`, that is an error.
Result<std::string> ReadNodes(const SlurmOptions& options, std::string_view name, const std::string& dir);
// --time in seconds, rounded up to whole minutes. 0 means no limit.
Result<uint32_t> ReadTimeLimit(const SlurmOptions& options);
// Parses --open-mode, which may be abbreviated. Returns "append", "truncate", or empty if `text` is empty.
Result<std::string> ParseOpenMode(const std::string& text);
// Whether a --distribution deals ranks to nodes round-robin, and not in blocks.
Result<bool> IsCyclic(const std::string& distribution);

struct ExportList {
  // Whether the whole environment is passed on, in addition to `variables`.
  bool all = true;
  Environment variables;
};
// Parses --export. A bare name takes its value from `environment`, and is left out if it has none there,
// or if Muster sets that variable.
ExportList ParseExport(const std::string& text, const Environment& environment);

// The container options (--container-image, --container-mounts and so on), in Muster's own syntax.
struct ImageRequest {
  std::string image;
  std::vector<std::string> mounts;
  // The names in --container-env that the environment has.
  std::vector<std::string> variables;
};
ImageRequest ReadImage(const SlurmOptions& options, const Environment& environment);

}  // namespace muster::jobspec
