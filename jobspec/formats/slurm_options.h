// Parses the options of sbatch, salloc and srun.
#pragma once

#include <string>
#include <vector>

#include "common/config/flags.h"
#include "common/os/process.h"

namespace muster::jobspec {

enum class SlurmCommand { kSbatch, kSalloc, kSrun };

std::vector<Flag> SlurmFlags(SlurmCommand command);

// One command's options, collected from several sources. If an option is repeated, the last value added wins.
class SlurmOptions {
 public:
  enum class Source { kScript, kEnvironment, kCommandLine };
  struct Given {
    std::string name;
    std::string value;
    // Where the option was written: "--gres" or "job.sh:3: --gres".
    std::string place;
    Source source;
    // Counts the components of a heterogeneous job or step, from 0.
    int component = 0;
  };

  explicit SlurmOptions(SlurmCommand command) : command_(command) {}

  // Parses and adds the options in `args`, and returns the words that follow them. Each option's place starts
  // with `prefix`. Fails on an unknown or unsupported option.
  Result<std::vector<std::string>> Add(std::vector<std::string> args, Source source,
                                       const std::string& prefix = "");
  // The options that are added next belong to a new component. Fails if there are too many.
  Status BeginComponent();
  // Adds the options that the command's own variables set: SBATCH_*, SALLOC_* or, for srun, PYXIS_*.
  void AddEnvironment(const Environment& environment);
  // The variables that an srun outside any job takes for options, such as SLURM_NTASKS. All else wins over
  // them.
  void AddSrunEnvironment(const Environment& environment);
  // Adds the options of `stronger`, which override those already here.
  void Append(const SlurmOptions& stronger);
  // Adds an option of another component.
  void Adopt(const Given& given) { given_.push_back(given); }

  [[nodiscard]] int components() const { return components_; }
  // The options of one component, with those that it takes over from the components before it.
  [[nodiscard]] SlurmOptions Component(int index) const;
  // The options of the components after the first that can only hold for a whole job.
  [[nodiscard]] std::vector<Given> LaterJobOptions() const;

  // Null if the option was not given.
  [[nodiscard]] const Given* Find(std::string_view name) const;
  [[nodiscard]] bool Has(std::string_view name) const { return Find(name) != nullptr; }
  // Empty if the option was not given.
  [[nodiscard]] std::string Value(std::string_view name) const;
  // All values of an option that adds up, split at commas.
  [[nodiscard]] std::vector<std::string> List(std::string_view name) const;
  // The value as a number from 1 to `max`, or 0 if the option was not given. Errors name the option's place.
  [[nodiscard]] Result<uint32_t> Count(std::string_view name, uint32_t max) const;
  // Of the options in `names`, the one given last. Null if none was given.
  [[nodiscard]] const Given* Last(std::initializer_list<std::string_view> names) const;

  // The options given that have no effect in Muster, such as "--qos". With `for_step`, also the options that
  // apply only to a whole job.
  [[nodiscard]] std::vector<std::string> Ineffective(bool for_step) const;
  [[nodiscard]] SlurmCommand command() const { return command_; }

 private:
  SlurmCommand command_;
  std::vector<Given> given_;
  int components_ = 1;
};

// One warning that lists the ineffective options `names`. Empty if `names` is empty.
std::string IneffectiveWarning(const std::vector<std::string>& names);

}  // namespace muster::jobspec
