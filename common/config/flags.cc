#include "common/config/flags.h"

#include <getopt.h>

#include <algorithm>
#include <mutex>

#include "common/base/format.h"
#include "common/base/text.h"
#include "common/os/process.h"

namespace muster {
namespace {

enum class Rules { kMuster, kGnu };

// The code of a flag without a letter is this plus its index.
constexpr int kFirstIndex = 256;

Error Unknown(std::span<const Flag> flags, std::string_view word, Rules rules) {
  const std::string_view given = word.substr(0, word.find('='));
  std::vector<std::string> names;
  for (const Flag& flag : flags) {
    names.push_back(flag.name);
    if (!flag.alias.empty()) names.push_back(flag.alias);
  }
  const std::string_view bare = given.substr(std::min(given.find_first_not_of('-'), given.size()));
  std::vector<std::string> longer;
  for (const std::string& name : names) {
    if (rules == Rules::kGnu && given.starts_with("--") && name.starts_with(bare))
      longer.push_back("--" + name);
  }
  if (longer.size() > 1) return Invalid(Quoted(given) + " is ambiguous", "it may be " + Join(longer, ", "));
  const auto closest = bare.size() > 1 ? Closest(bare, names) : std::nullopt;
  return Invalid("unknown option " + Quoted(given),
                 closest ? "did you mean '--" + *closest + "'?" : "--help lists the options");
}

Error MissingValue(const Flag& flag) {
  return Invalid(Format("--{} needs a value", flag.name), Format("write --{} {}", flag.name, flag.value));
}

bool HasFlagNamed(std::span<const Flag> flags, std::string_view name) {
  return !name.empty() && std::ranges::any_of(flags, [&](const Flag& flag) {
    return flag.name == name || flag.alias == name;
  });
}

// The flags as getopt_long takes them.
struct GetoptTable {
  GetoptTable(std::span<const Flag> flags, FlagOrder order, Rules rules)
      // Words come back as 1, whatever POSIXLY_CORRECT says.
      : letters(order == FlagOrder::kBeforeWords ? "+:" : "-:") {
    for (const Flag& flag : flags) {
      const bool needs_value = !flag.value.empty() && flag.implied.empty();
      const int takes = needs_value                                  ? required_argument
                        : flag.value.empty() && rules == Rules::kGnu ? no_argument
                                                                     : optional_argument;
      const int code = flag.letter != 0 ? flag.letter : kFirstIndex + static_cast<int>(&flag - flags.data());
      options.push_back({flag.name.c_str(), takes, nullptr, code});
      if (!flag.alias.empty()) options.push_back({flag.alias.c_str(), takes, nullptr, code});
      if (flag.letter != 0)
        letters += flag.letter + std::string(needs_value || rules == Rules::kGnu ? takes : 0, ':');
    }
    options.emplace_back();
  }

  std::string letters;
  std::vector<option> options;
};

// By Muster's rules, a forgotten value is more likely than one that looks like a flag.
Status CheckValue(std::span<const Flag> flags, const Flag& flag, std::string_view value) {
  if (flag.value.empty() && value != "true") return Invalid(Format("--{} takes no value", flag.name));
  if (value == "--" ||
      (value.starts_with("--") && std::ranges::count(flags, value.substr(2), &Flag::name) != 0))
    return MissingValue(flag);
  return {};
}

Result<ParsedFlags> Parse(std::span<const Flag> flags, std::vector<std::string> args, FlagOrder order,
                          Rules rules) {
  if (std::ranges::any_of(args, [](const std::string& arg) { return arg.find('\0') != std::string::npos; }))
    return Invalid("an argument has a NUL byte", "save the file as plain text");
  const GetoptTable table(flags, order, rules);
  const auto flag_of = [&](int code) {
    return code >= kFirstIndex ? flags.begin() + (code - kFirstIndex)
                               : std::ranges::find(flags, code, &Flag::letter);
  };
  args.insert(args.begin(), "");
  const std::vector<char*> argv = ToArgv(args);
  // getopt_long keeps its state in globals.
  static std::mutex getopt_mutex;
  const std::lock_guard lock(getopt_mutex);
  ParsedFlags parsed;
  for (optind = 0; std::cmp_less(std::max(optind, 1), args.size());) {
    const std::string_view typed = args[std::max(optind, 1)];
    const int code = getopt_long(static_cast<int>(args.size()), argv.data(), table.letters.c_str(),
                                 table.options.data(), nullptr);
    if (code == -1) {
      parsed.words_after_dashes = typed == "--" && parsed.words.empty();
      break;
    }
    if (code == 1) {
      parsed.words.emplace_back(optarg);
      continue;
    }
    const bool is_abbreviated =
        typed.starts_with("--") && !HasFlagNamed(flags, typed.substr(2, typed.find('=') - 2));
    if ((rules == Rules::kMuster && is_abbreviated) || (code == '?' && optopt == 0))
      return Unknown(flags, typed, rules);
    if (code == ':') return MissingValue(*flag_of(optopt));
    if (code == '?' && flag_of(optopt) == flags.end())
      return Unknown(flags, std::string{'-', static_cast<char>(optopt)}, rules);
    if (code == '?') return Invalid(Format("--{} takes no value", flag_of(optopt)->name));
    const Flag& flag = *flag_of(code);
    parsed.given.push_back({flag.name, optarg != nullptr    ? optarg
                                       : flag.value.empty() ? "true"
                                                            : flag.implied});
    if (rules == Rules::kMuster) MUSTER_TRY(CheckValue(flags, flag, parsed.given.back().value));
  }
  parsed.words.insert(parsed.words.end(), args.begin() + std::max(optind, 1), args.end());
  return parsed;
}

}  // namespace

Flag HelpFlag() { return {.name = "help", .letter = 'h', .help = "Show this help"}; }

bool ParsedFlags::Has(std::string_view name) const {
  return std::ranges::find(given, name, &Given::name) != given.end();
}

std::string ParsedFlags::Value(std::string_view name) const {
  const auto last = std::ranges::find(given.rbegin(), given.rend(), name, &Given::name);
  return last == given.rend() ? "" : last->value;
}

std::vector<std::string> ParsedFlags::List(std::string_view name) const {
  std::vector<std::string> values;
  for (const Given& flag : given) {
    if (flag.name != name) continue;
    for (const std::string_view part : Split(flag.value, ',')) values.emplace_back(Trim(part));
  }
  return values;
}

Result<int64_t> ParsedFlags::Integer(std::string_view name, int64_t min, int64_t max) const {
  auto number = ParseInteger(Value(name), min, max);
  return number.ok() ? number : number.error().At("--" + std::string(name));
}

Result<Millis> ParsedFlags::Duration(std::string_view name) const {
  auto duration = ParseDuration(Value(name));
  return duration.ok() ? duration : duration.error().At("--" + std::string(name));
}

Result<ParsedFlags> ParseFlags(std::span<const Flag> flags, std::vector<std::string> args, FlagOrder order) {
  return Parse(flags, std::move(args), order, Rules::kMuster);
}

Result<ParsedFlags> ParseGnuFlags(std::span<const Flag> flags, std::vector<std::string> args,
                                  FlagOrder order) {
  return Parse(flags, std::move(args), order, Rules::kGnu);
}

Status ExpectNoWords(const ParsedFlags& given) {
  if (given.words.empty()) return {};
  return Invalid("unexpected argument " + Quoted(given.words[0]),
                 "this command takes only options; --help lists them");
}

std::string FlagHelp(std::span<const Flag> flags) {
  constexpr size_t kColumn = 30;
  constexpr size_t kWidth = 100;
  std::string text;
  for (const Flag& flag : flags) {
    std::string line =
        flag.letter != 0 ? Format("  -{}, --{}", flag.letter, flag.name) : "      --" + flag.name;
    if (!flag.value.empty()) line += flag.implied.empty() ? " " + flag.value : "[=" + flag.value + "]";
    const std::string help = flag.help + (flag.alias.empty() ? "" : "; also --" + flag.alias);
    bool fresh = true;
    for (const std::string_view word : Split(help, ' ')) {
      if (fresh ? line.size() >= kColumn : line.size() + word.size() >= kWidth) {
        text += line + "\n";
        line.clear();
      }
      line.resize(std::max(line.size(), kColumn), ' ');
      line.append(" ").append(word);
      fresh = false;
    }
    text += line + "\n";
  }
  return text;
}

}  // namespace muster
