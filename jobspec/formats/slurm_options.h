#pragma once

#include <string>
#include <vector>

#include "common/config/flags.h"
#include "common/os/process.h"

namespace muster::jobspec {

// The options of sbatch, salloc and srun.

enum class SlurmCommand { kSbatch, kSalloc, kSrun };

std::vector<Flag> SlurmFlags(SlurmCommand command);

// Options from several sources. For each, the last that was added counts.
class SlurmOptions {
 public:
  enum class Source { kScript, kEnvironment, kCommandLine };
  struct Given {
    std::string name;
    std::string value;
    // "--gres" or "job.sh:3: --gres".
    std::string place;
    Source source;
  };

  explicit SlurmOptions(SlurmCommand command) : command_(command) {}

  // Returns the words that follow the options. `prefix` starts each one's place.
  Result<std::vector<std::string>> Add(std::vector<std::string> args, Source source,
                                       const std::string& prefix = "");
  // SBATCH_* or SALLOC_*.
  void AddEnvironment(const Environment& environment);
  // They win over these.
  void Append(const SlurmOptions& stronger);

  // Null if it was not given.
  [[nodiscard]] const Given* Find(std::string_view name) const;
  [[nodiscard]] bool Has(std::string_view name) const { return Find(name) != nullptr; }
  // Empty, or 0, if it was not given. Errors name the place.
  [[nodiscard]] std::string Value(std::string_view name) const;
  [[nodiscard]] Result<uint32_t> Count(std::string_view name, uint32_t max) const;
  // The one of these that was given last. Null if there is none.
  [[nodiscard]] const Given* Last(std::initializer_list<std::string_view> names) const;

  // Those that were given and have no effect, as "--qos". For a step, also those that only a job can have.
  [[nodiscard]] std::vector<std::string> Ineffective(bool for_step) const;
  [[nodiscard]] SlurmCommand command() const { return command_; }

 private:
  SlurmCommand command_;
  std::vector<Given> given_;
};

// The one warning for all of them. Empty if there is none.
std::string IneffectiveWarning(const std::vector<std::string>& names);

}  // namespace muster::jobspec
