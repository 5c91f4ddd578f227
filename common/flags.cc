#include "common/flags.h"

#include <getopt.h>
#include <CLI/CLI.hpp>

#include <algorithm>
#include <map>

#include "common/format.h"
#include "common/process.h"
#include "common/text.h"

namespace muster {
namespace {

// CLI11 reads `--name= x` as `--name x`, so an empty value travels as a byte that no argument can hold.
constexpr char kEmptyValue = '\0';

std::string WithoutMark(std::string word) {
  if (word.ends_with(kEmptyValue)) word.pop_back();
  return word;
}

Error Unknown(std::span<const Flag> flags, std::string_view word) {
  const std::string_view given = word.substr(0, word.find('='));
  std::vector<std::string> names;
  for (const Flag& flag : flags) {
    names.push_back(flag.name);
    if (!flag.alias.empty()) names.push_back(flag.alias);
  }
  const std::string_view bare = given.substr(std::min(given.find_first_not_of('-'), given.size()));
  const auto closest = bare.size() > 1 ? Closest(bare, names) : std::nullopt;
  return Invalid("unknown option " + Quoted(given),
                 closest ? "did you mean '--" + *closest + "'?" : "--help lists the options");
}

Error MissingValue(const Flag& flag) {
  return Invalid(Format("--{} needs a value", flag.name), Format("write --{} {}", flag.name, flag.value));
}

// Building an option costs time on every start, so only those that the arguments might name are built.
bool Mentioned(const Flag& flag, const std::vector<std::string>& args) {
  return std::ranges::any_of(args, [&](std::string_view arg) {
    if (!arg.starts_with("--")) {
      return arg.starts_with('-') && arg.find(flag.letter) != std::string_view::npos;
    }
    const std::string_view name = arg.substr(2, arg.find('=') - 2);
    return name == flag.name || (!flag.alias.empty() && name == flag.alias);
  });
}

CLI::Option* Declare(CLI::App& app, const Flag& flag) {
  std::string names = "--" + flag.name;
  if (flag.letter != 0) names += std::string(",-") + flag.letter;
  if (!flag.alias.empty()) names += ",--" + flag.alias;
  CLI::Option* option =
      flag.value.empty() || !flag.implied.empty() ? app.add_flag(names) : app.add_option(names);
  return option->multi_option_policy(CLI::MultiOptionPolicy::TakeAll);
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
  CLI::App app;
  app.set_help_flag();
  app.allow_extras();
  app.prefix_command(order == FlagOrder::kBeforeWords);
  std::map<const CLI::Option*, const Flag*> declared;
  for (const Flag& flag : flags) {
    if (Mentioned(flag, args)) declared[Declare(app, flag)] = &flag;
  }
  for (std::string& arg : args) {
    if (arg.starts_with("--") && arg.find('=') == arg.size() - 1) arg += kEmptyValue;
  }
  const std::string last = args.empty() ? "" : args.back();
  std::ranges::reverse(args);
  try {
    app.parse(args);
  } catch (const CLI::ParseError& error) {
    const auto flag = std::ranges::find_if(flags, [&](const Flag& candidate) {
      return last == "--" + candidate.name || last == "--" + candidate.alias ||
             last == std::string{'-', candidate.letter};
    });
    return flag != flags.end() ? MissingValue(*flag)
                               : Invalid(Printable(error.what()), "--help lists the options");
  }

  ParsedFlags parsed;
  std::map<const CLI::Option*, size_t> used;
  for (const CLI::Option* option : app.parse_order()) {
    const Flag& flag = *declared.at(option);
    std::string value = WithoutMark(option->results().at(used[option]++));
    if (!flag.implied.empty() && value == "true") value = flag.implied;
    if (flag.value.empty() && value != "true") return Invalid(Format("--{} takes no value", flag.name));
    if (value == "--" ||
        (value.starts_with("--") && std::ranges::count(flags, value.substr(2), &Flag::name) != 0)) {
      return MissingValue(flag);
    }
    parsed.given.push_back({flag.name, std::move(value)});
  }
  bool literal = false;
  for (std::string& word : app.remaining()) {
    if (!literal && word == "--") {
      literal = true;
      parsed.words_after_dashes = parsed.words.empty();
      continue;
    }
    if (!literal && word.size() > 1 && word.starts_with('-')) return Unknown(flags, word);
    parsed.words.push_back(WithoutMark(std::move(word)));
    literal = literal || order == FlagOrder::kBeforeWords;
  }
  return parsed;
}

Result<ParsedFlags> ParseGnuFlags(std::span<const Flag> flags, std::vector<std::string> args,
                                  FlagOrder order) {
  constexpr int kFirstIndex = 256;
  // Words come back as 1, whatever POSIXLY_CORRECT says.
  std::string letters = order == FlagOrder::kBeforeWords ? "+:" : "-:";
  std::vector<option> options;
  for (const Flag& flag : flags) {
    const int takes = flag.value.empty()     ? no_argument
                      : flag.implied.empty() ? required_argument
                                             : optional_argument;
    const int code = flag.letter != 0 ? flag.letter : kFirstIndex + static_cast<int>(&flag - flags.data());
    options.push_back({flag.name.c_str(), takes, nullptr, code});
    if (!flag.alias.empty()) options.push_back({flag.alias.c_str(), takes, nullptr, code});
    if (flag.letter != 0) letters += flag.letter + std::string(takes, ':');
  }
  options.emplace_back();
  const auto flag_of = [&](int code) {
    return code >= kFirstIndex ? flags.begin() + (code - kFirstIndex)
                               : std::ranges::find(flags, code, &Flag::letter);
  };
  args.insert(args.begin(), "");
  const std::vector<char*> argv = ToArgv(args);
  ParsedFlags parsed;
  optind = 0;
  for (int code = 0; (code = getopt_long(static_cast<int>(args.size()), argv.data(), letters.c_str(),
                                         options.data(), nullptr)) != -1;) {
    if (code == ':') return MissingValue(*flag_of(optopt));
    if (code == '?' && optopt == 0) return Unknown(flags, argv[optind - 1]);
    if (code == '?' && flag_of(optopt) == flags.end())
      return Unknown(flags, std::string{'-', static_cast<char>(optopt)});
    if (code == '?') return Invalid(Format("--{} takes no value", flag_of(optopt)->name));
    if (code == 1) {
      parsed.words.emplace_back(optarg);
    } else {
      const Flag& flag = *flag_of(code);
      parsed.given.push_back({flag.name, optarg != nullptr    ? optarg
                                         : flag.value.empty() ? "true"
                                                              : flag.implied});
    }
  }
  parsed.words.insert(parsed.words.end(), args.begin() + optind, args.end());
  return parsed;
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
