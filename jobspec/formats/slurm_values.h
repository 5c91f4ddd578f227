#pragma once

#include <string>
#include <vector>

#include "jobspec/formats/slurm_options.h"

namespace muster::jobspec {

// Values of Slurm's options that both jobs and steps have. Errors name the place.

struct GpuRequest {
  std::string type;
  uint32_t total = 0;
  uint32_t per_node = 0;
  uint32_t per_task = 0;
  // Other generic resources, and bindings, as "--gres=VRAM:12G".
  std::vector<std::string> ineffective;
};
Result<GpuRequest> ReadGpus(const SlurmOptions& options);

// 0 and 0 if it was not given.
Result<std::pair<uint32_t, uint32_t>> ReadNodeRange(const SlurmOptions& options);
// In seconds, rounded up to minutes. 0 is none.
Result<uint32_t> ReadTimeLimit(const SlurmOptions& options);
// "append", "truncate" or empty.
Result<std::string> ParseOpenMode(const std::string& text);
Result<bool> IsCyclic(const std::string& distribution);

struct ExportList {
  bool all = true;
  Environment variables;
};
// A name that `environment` lacks is left out.
ExportList ParseExport(const std::string& text, const Environment& environment);

// In Muster's own syntax.
struct ImageRequest {
  std::string image;
  std::vector<std::string> mounts;
  std::vector<std::string> variables;
};
ImageRequest ReadImage(const SlurmOptions& options, const Environment& environment);

}  // namespace muster::jobspec
