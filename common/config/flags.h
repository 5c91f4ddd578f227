// Command-line flags from a plain table.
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
  // If set, the value is optional and follows a "="; the bare flag has this one.
  std::string implied = {};
};

Flag HelpFlag();

struct ParsedFlags {
  struct Given {
    std::string name;
    std::string value;  // "true" for a switch.
  };
  std::vector<Given> given;  // In order, with repeats.
  std::vector<std::string> words;
  // A "--" came before the first word.
  bool words_after_dashes = false;

  [[nodiscard]] bool Has(std::string_view name) const;
  // The last value, or empty.
  [[nodiscard]] std::string Value(std::string_view name) const;
  // All values, split at commas.
  [[nodiscard]] std::vector<std::string> List(std::string_view name) const;
  // The last value. Errors name the flag.
  [[nodiscard]] Result<int64_t> Integer(std::string_view name, int64_t min, int64_t max) const;
  [[nodiscard]] Result<Millis> Duration(std::string_view name) const;
};

enum class FlagOrder {
  kAnywhere,
  kBeforeWords,  // All from the first word on belongs to another program.
};

// A flag needs its whole name, and its value cannot be `--` or another flag.
Result<ParsedFlags> ParseFlags(std::span<const Flag> flags, std::vector<std::string> args, FlagOrder order);
// By GNU's rules, which Slurm's commands have: the start of a name will do, and a value may start with "-".
Result<ParsedFlags> ParseGnuFlags(std::span<const Flag> flags, std::vector<std::string> args,
                                  FlagOrder order);

// For a command that takes only options.
Status ExpectNoWords(const ParsedFlags& given);

// A line or two for each flag.
std::string FlagHelp(std::span<const Flag> flags);

}  // namespace muster
