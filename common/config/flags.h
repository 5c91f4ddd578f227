// Parses command-line flags, and writes their help, from a table of Flag.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/units.h"

namespace muster {

struct Flag {
  std::string name;  // Without dashes.
  char letter = 0;
  std::string alias = {};
  std::string value = {};  // What help calls the value. Empty for a switch.
  std::string help;
  // If not empty, the value is optional: it is written --name=VALUE, and a bare --name means `implied`.
  std::string implied = {};
};

Flag HelpFlag();

struct ParsedFlags {
  struct Given {
    std::string name;
    std::string value;  // "true" for a switch.
  };
  std::vector<Given> given;  // In order, with repeats.
  // The arguments that are neither flags nor their values.
  std::vector<std::string> words;
  // Whether a "--" came before the first of `words`.
  bool words_after_dashes = false;

  [[nodiscard]] bool Has(std::string_view name) const;
  // The last value given for the flag, or empty if the flag was not given.
  [[nodiscard]] std::string Value(std::string_view name) const;
  // All values given for the flag, split at commas.
  [[nodiscard]] std::vector<std::string> List(std::string_view name) const;
  // Integer and Duration parse Value(name), so they fail if the flag was not given. Errors name the flag.
  [[nodiscard]] Result<int64_t> Integer(std::string_view name, int64_t min, int64_t max) const;
  [[nodiscard]] Result<Millis> Duration(std::string_view name) const;
};

enum class FlagOrder {
  kAnywhere,
  kBeforeWords,  // Flags end at the first word; the rest is another program's command line.
};

// Parses `args` by Muster's rules: a flag's name cannot be abbreviated, and its value cannot be `--` or
// another flag.
Result<ParsedFlags> ParseFlags(std::span<const Flag> flags, std::vector<std::string> args, FlagOrder order);
// Parses `args` by GNU's rules, as Slurm's commands do: a name may be abbreviated, and a value may start with
// "-".
Result<ParsedFlags> ParseGnuFlags(std::span<const Flag> flags, std::vector<std::string> args,
                                  FlagOrder order);

// Fails if `given` has any words. For a command that takes only options.
Status ExpectNoWords(const ParsedFlags& given);

// The list of options for --help, wrapped to 100 columns.
std::string FlagHelp(std::span<const Flag> flags);

}  // namespace muster
