#include "jobspec/formats/submission.h"

#include <fcntl.h>
#include <unistd.h>

#include <set>

#include "common/base/format.h"
#include "common/base/installer.h"
#include "common/base/text.h"
#include "jobspec/formats/presets.h"
#include "jobspec/formats/sbatch.h"
#include "jobspec/formats/script.h"
#include "jobspec/formats/slurm_job.h"
#include "jobspec/formats/tune_keys.h"
#include "jobspec/formats/whole_spec.h"
#include "jobspec/formats/yaml_spec.h"
#include "jobspec/model/advice.h"
#include "jobspec/model/inheritance.h"
#include "jobspec/model/limits.h"
#include "jobspec/model/runtimes.h"
#include "jobspec/model/spec.h"
#include "jobspec/model/validation.h"
#include "jobspec/search/methods.h"
#include "jobspec/search/validation.h"

namespace muster::jobspec {
namespace {

struct Source {
  Draft draft;
  std::string script_path = {};
  std::string script = {};
};

std::string SearchPath(const auto& environment, const std::string& otherwise) {
  const auto path = environment.find("PATH");
  return path == environment.end() ? otherwise : path->second;
}

// Looks without consuming, which a pipe does not allow.
bool IsBinaryProgram(const Fd& file) {
  const auto start = ReadAt(file.get(), 0, 4);
  return start.ok() && *start == "\177ELF";
}

Result<bool> IsSpec(const std::string& format, const std::string& name, const std::string& text) {
  if (format == "yaml" || format == "json") return true;
  if (format == "script" || format == "sbatch") return false;
  if (!format.empty()) {
    return Invalid("--format: there is no format " + Quoted(format), "use script, sbatch, yaml or json");
  }
  if (text.starts_with("#!") || name.ends_with(".py") || name.ends_with(".sh")) return false;
  if (name.ends_with(".yaml") || name.ends_with(".yml") || name.ends_with(".json")) return true;
  return !HasDirectives(text) && !HasSbatchLines(text) && LooksLikeYaml(text);
}

// Returns the options that count.
Result<SlurmOptions> AddSbatch(const std::string& text, const std::string& name, const SlurmOptions& given,
                               const Submitter& submitter, Draft& draft) {
  if (!text.starts_with("#!"))
    draft.warnings.push_back(name + " does not start with a #! line; it runs with " +
                             Printable(Join(draft.command, " ")));
  MUSTER_ASSIGN(SlurmOptions options, ReadSbatchLines(text, name, draft.warnings));
  options.AddEnvironment(submitter.environment);
  options.Append(given);
  MUSTER_TRY(AddSlurmOptions(options, submitter, draft));
  return options;
}

Result<Source> ParseFile(const ParsedFlags& given, const Submitter& submitter, const std::string& path,
                         const std::string& bytes) {
  const std::string name = given.words[0] == "-" ? "stdin" : Printable(given.words[0]);
  auto text = NormalizeTextFile(bytes);
  if (!text.ok()) return text.error().At(name);
  MUSTER_ASSIGN(const bool is_spec, IsSpec(Lower(given.Value("format")), Lower(name), *text));
  if (is_spec) {
    if (given.words.size() > 1) {
      return Invalid(Quoted(given.words[1]) + " follows a spec, which takes no arguments",
                     "put options before " + name);
    }
    MUSTER_ASSIGN(Draft draft, ReadYamlSpec(*text, name, submitter));
    // Only a printed spec names a script. It is read as it is now.
    const std::string script = submitter.is_remote ? "" : draft.base.script();
    const auto content = script.empty() ? std::string() : ReadFile(script, kMaxScriptBytes);
    const auto normal = content.ok() ? NormalizeTextFile(*content) : content;
    if (!normal.ok())
      return Invalid(name + ": script: " + normal.error().message,
                     "`muster rerun` has the script that the job had");
    return Source{std::move(draft), script, *normal};
  }
  MUSTER_ASSIGN(Draft draft, ReadScript(*text, name));
  if (HasSbatchLines(*text) || Lower(given.Value("format")) == "sbatch") {
    MUSTER_TRY(AddSbatch(*text, name, SlurmOptions(SlurmCommand::kSbatch), submitter, draft));
  } else {
    MUSTER_TRY(ReadSbatchLines(*text, name, draft.warnings));
  }
  draft.command.push_back(path);
  for (size_t i = 1; i < given.words.size(); ++i) {
    const std::string& word = given.words[i];
    draft.command.push_back(word);
    const std::string flag = word.substr(0, word.find('='));
    if (flag == "--nodes" || flag == "--gpus" || flag == "--dry-run") {
      draft.warnings.push_back(flag + " follows " + name +
                               ", so it goes to the script; Muster's options come first");
    }
  }
  return Source{std::move(draft), path, std::move(*text)};
}

std::vector<std::string> UnreadDirectives(const std::string& program, const Submitter& submitter) {
  constexpr size_t kTopBytes = 8192;
  if (program.find('/') == std::string::npos) return {};
  const auto file = Open(Resolve(submitter.dir, program), O_RDONLY | O_NONBLOCK);
  const auto top = file.ok() ? ReadAt(file->get(), 0, kTopBytes) : file.error();
  if (!top.ok() || (!HasDirectives(*top) && !HasSbatchLines(*top))) return {};
  return {Format("after --, the {} lines of ", HasDirectives(*top) ? "#MUSTER" : "#SBATCH") +
          Quoted(program) + " are not read; drop the --"};
}

Result<Source> ReadSource(const ParsedFlags& given, const Submitter& submitter) {
  if (given.words.empty() &&
      (given.Has("image") ||
       !CheckRuntime(Lower(given.Has("runtime") ? given.Value("runtime") : "plain")).ok()))
    return Source{};
  if (given.words.empty()) {
    return Invalid("there is nothing to run", "give a script or a spec, or a command after --");
  }
  const Source command{{.command = given.words}};
  if (given.words_after_dashes) {
    return Source{{.command = given.words, .warnings = UnreadDirectives(given.words[0], submitter)}};
  }
  const std::string& word = given.words[0];
  const std::string path = Resolve(submitter.dir, word == "-" ? "stdin" : word);
  if (word != "-" && (!Exists(path) || IsDirectory(path))) {
    if (given.Has("image") ||
        FindProgram(word, SearchPath(submitter.environment, kDefaultPath), submitter.dir).ok()) {
      return command;
    }
    const bool is_dir = IsDirectory(path);
    return Invalid(is_dir ? Quoted(word) + " is a directory" : "there is no file or program " + Quoted(word),
                   is_dir && given.Has("sync") ? "to send it, write --sync=DIR"
                                               : "give a script or a spec, or a command after --");
  }
  MUSTER_ASSIGN(const Fd file, word == "-" ? Fd(dup(STDIN_FILENO)) : Open(path, O_RDONLY));
  if (IsBinaryProgram(file)) {
    Source program = command;
    // It may run in a snapshot.
    const bool moves = IsWithin(path, submitter.dir) && !word.starts_with('/') && !given.Has("chdir");
    program.draft.command[0] =
        moves && !given.Has("sync") ? "./" + word.substr(word.starts_with("./") ? 2 : 0) : path;
    return program;
  }
  const auto bytes = ReadAll(file.get(), kMaxScriptBytes);
  if (!bytes.ok() && bytes.error().code == ErrorCode::kTooLarge) {
    return Invalid(Quoted(word) + " is over the limit of 1 MiB",
                   "to run it in place, without a copy, put -- before it");
  }
  if (!bytes.ok()) return bytes.error().At(Printable(word));
  return ParseFile(given, submitter, path, *bytes);
}

void Inherit(const Environment& environment, Submission& submission) {
  for (const auto& [name, value] : environment) {
    if (IsUtf8(name) && IsUtf8(value)) {
      (*submission.payload.mutable_environment())[name] = value;
    } else {
      submission.warnings.push_back("the variable " + Quoted(name) + " is not UTF-8 and stays behind");
    }
  }
  DropUninheritable(submission.payload);
}

bool RunsPythonScript(const pb::JobSpec& spec) {
  return !spec.script().empty() &&
         (spec.roles(0).command(0) + spec.roles(0).command(1)).find("python") != std::string::npos;
}

Status ReadRequirements(Submission& submission) {
  const std::string& path = submission.spec.requirements();
  // uv reads its files on the node, with the rest of the project.
  if (InstallerOf(path) == Installer::kUv)
    return Exists(path) ? Status() : Invalid("requirements: there is no file " + Quoted(path));
  const auto bytes = ReadFile(path, kMaxScriptBytes);
  const auto text = bytes.ok() ? NormalizeTextFile(*bytes) : bytes;
  if (!text.ok()) return text.error().At("requirements");
  submission.payload.set_requirements(*text);
  return {};
}

Result<std::string> ReadBatchScript(const SlurmOptions& given, const std::vector<std::string>& words,
                                    const std::string& path) {
  if (given.Has("wrap") && !words.empty())
    return Invalid("--wrap takes the place of a script, and " + Quoted(words[0]) + " follows it",
                   "put the whole command in quotes");
  if (given.Has("wrap")) return "#!/bin/sh\n" + given.Value("wrap") + "\n";
  MUSTER_ASSIGN(const std::string bytes,
                words.empty() ? ReadAll(STDIN_FILENO, kMaxScriptBytes) : ReadFile(path, kMaxScriptBytes));
  if (bytes.starts_with("\177ELF"))
    return Invalid(Quoted(BaseName(path)) + " is a program, not a script", "use --wrap");
  if (words.empty() && bytes.empty())
    return Invalid("there is no script", "name one, pipe one in, or use --wrap");
  return NormalizeTextFile(bytes);
}

// A pod runs in its image's directory, and brings none along.
void LeaveDirToImages(Draft& draft) {
  const auto has_image = [](const RoleDraft& role) {
    return std::ranges::count(role.settings, FindOption("image"), &Setting::option) != 0;
  };
  if (draft.base.has_manifest() && std::ranges::all_of(draft.roles, has_image)) draft.base.set_sync("never");
}

Status WeighObstacles(const std::vector<Error>& obstacles, const Submitter& submitter,
                      Submission& submission) {
  constexpr size_t kMostShown = 20;
  std::set<std::string> seen;
  for (const Error& obstacle : obstacles) {
    if (!submitter.is_dry_run) return obstacle;
    if (seen.size() < kMostShown && seen.insert(obstacle.message).second)
      submission.warnings.push_back("it would be refused: " + obstacle.Line());
  }
  return {};
}

Status CheckWhole(Submission& submission, const Submitter& submitter, bool has_obstacles) {
  pb::JobSpec& spec = submission.spec;
  // What an obstacle has left out may be missed here.
  if (!submitter.wants_experiment)
    return has_obstacles && !spec.has_tune() ? Status() : Validate(spec, submission.payload);
  if (!spec.has_tune()) {
    return Invalid("this is a job, with nothing to tune",
                   "add `tune:` to its spec, or pass --parameter with --maximize or --minimize");
  }
  if (has_obstacles) return {};
  MUSTER_TRY(CompleteSearch(*spec.mutable_tune()));
  std::ranges::move(KnownSearchMistakes(spec.tune()), std::back_inserter(submission.warnings));
  return ValidateExperiment(spec, submission.payload);
}

// Each trial of population-based training goes on from another's files, so it must have files of its own.
void GiveTrialsWorkspaces(pb::JobSpec& spec) {
  if (const auto name = ParseAlgorithm(spec.tune().algorithm()); !name.ok() || *name != "pbt") return;
  spec.set_store_files(true);
  if (!spec.dir().empty() && spec.sync() == "auto") spec.set_sync("always");
}

Result<Submission> Complete(Source source, Settings flags, const Submitter& submitter) {
  Submission submission{.warnings = source.draft.warnings};
  MUSTER_TRY(WeighObstacles(source.draft.obstacles, submitter, submission));
  MUSTER_TRY(ExpandPresets(source.draft, flags, submitter));
  LeaveDirToImages(source.draft);
  pb::JobSpec& spec = submission.spec;
  MUSTER_ASSIGN(spec, Assemble(source.draft, flags, submitter));
  spec.set_script(source.script_path);
  submission.payload.set_script(std::move(source.script));
  if (spec.export_().empty() && submitter.is_outside) spec.set_export_("none");
  ApplyDefaults(spec);
  if (spec.has_tune()) GiveTrialsWorkspaces(spec);
  const auto inherits = [&](const pb::RoleSpec& role) {
    return (role.image().empty() || spec.has_slurm()) && role.runtime() != kReducerRuntime;
  };
  if (spec.export_() == "all" && std::ranges::any_of(spec.roles(), inherits)) {
    Inherit(submitter.environment, submission);
  }
  if (RunsPythonScript(spec)) submission.payload.set_import_dir(DirName(spec.script()));
  if (spec.sync() == "always" && !submitter.is_remote && !IsDirectory(spec.dir()))
    return Invalid("--sync: there is no directory " + Quoted(spec.dir()));
  if (!spec.requirements().empty() && !submitter.is_remote) MUSTER_TRY(ReadRequirements(submission));
  MUSTER_TRY(CheckWhole(submission, submitter, !source.draft.obstacles.empty()));
  std::ranges::move(KnownMistakes(spec), std::back_inserter(submission.warnings));
  return submission;
}

Result<Submission> AsInvalid(Result<Submission> submission) {
  if (submission.ok()) return submission;
  return Invalid(submission.error().message, submission.error().hint);
}

}  // namespace

std::vector<Flag> SubmissionFlags() {
  std::vector<Flag> flags = OptionFlags();
  flags.push_back({.name = "format",
                   .value = "script|sbatch|yaml|json",
                   .help = "What FILE is (default: told by its content)"});
  return flags;
}

Result<Submission> ReadSubmission(const ParsedFlags& given, const Submitter& submitter) {
  auto source = ReadSource(given, submitter);
  if (!source.ok()) return AsInvalid(source.error());
  MUSTER_ASSIGN(std::vector<YamlNode> keys, ToTuneKeys(given, ""));
  std::ranges::move(keys, std::back_inserter(source->draft.tune));
  return AsInvalid(Complete(*source, ToSettings(given, ""), submitter));
}

Result<Submission> ReadText(const JobText& job, const Submitter& submitter) {
  MUSTER_ASSIGN(const YamlNode root, ParseYaml(job.options, "options"));
  if (root.kind != YamlNode::Kind::kMap && root.kind != YamlNode::Kind::kNull)
    return Invalid("the options are not a mapping");
  MUSTER_ASSIGN(Draft options, ReadSpecKeys(root));
  if (job.text.empty()) return AsInvalid(Complete({std::move(options)}, {}, submitter));
  if (!options.command.empty() || !options.roles.empty())
    return Invalid("`command` and `roles` cannot be added to a file", "put them in it");
  if (job.text.size() > kMaxScriptBytes)
    return Invalid(Quoted(job.file_name) + " is over the limit of 1 MiB");
  ParsedFlags given;
  given.words = job.args;
  given.words.insert(given.words.begin(), job.file_name.empty() ? "-" : job.file_name);
  auto source = ParseFile(given, submitter,
                          Resolve(submitter.dir, job.file_name.empty() ? "stdin" : job.file_name), job.text);
  if (!source.ok()) return AsInvalid(source.error());
  std::ranges::move(options.tune, std::back_inserter(source->draft.tune));
  return AsInvalid(Complete(*source, options.settings, submitter));
}

Result<Submission> ReadRerun(const pb::JobSpec& spec, const pb::Payload& payload, const ParsedFlags& given,
                             const Submitter& submitter) {
  Source source{DraftOf(spec), spec.script(), payload.script()};
  if (!given.words.empty() &&
      (spec.alloc() ||
       (!spec.has_slurm() && std::ranges::count(spec.roles(), false, &pb::RoleSpec::service) > 1)))
    return Invalid(spec.alloc() ? "an allocation has no command"
                                : "the job has several roles, so one command will not do",
                   "edit the spec that --dry-run --json prints, and submit that");
  for (RoleDraft& role : source.draft.roles) {
    if (!given.words.empty() && !role.base.service()) role.command = given.words;
  }
  // The script and its interpreter stay, if the new command names the script as the user once did.
  if (!given.words.empty() && !spec.script().empty()) {
    const auto& before = spec.roles(0).command();
    std::vector<std::string>& command = source.draft.roles[0].command;
    if (Normalize(Resolve(spec.dir(), command[0])) == Normalize(spec.script())) {
      command[0] = spec.script();
      command.insert(command.begin(), before.begin(), std::ranges::find(before, spec.script()));
    } else {
      source = {std::move(source.draft)};
    }
  }
  Submitter then = submitter;
  then.is_remote = true;
  MUSTER_ASSIGN(Submission submission, AsInvalid(Complete(std::move(source), ToSettings(given, ""), then)));
  if (!given.Has("export")) *submission.payload.mutable_environment() = payload.environment();
  if (payload.has_umask()) submission.payload.set_umask(payload.umask());
  submission.payload.set_requirements(payload.requirements());
  const bool is_current = given.Has("sync") || given.Has("no-sync");
  if (!submission.spec.requirements().empty() && (is_current || given.Has("requirements")))
    MUSTER_TRY(ReadRequirements(submission));
  if (is_current && !submission.spec.script().empty() && Exists(spec.script())) {
    MUSTER_ASSIGN(const std::string bytes, ReadFile(spec.script(), kMaxScriptBytes));
    MUSTER_ASSIGN(*submission.payload.mutable_script(), NormalizeTextFile(bytes));
  }
  return submission;
}

Result<Submission> ReadAllocation(const ParsedFlags& given, const Submitter& submitter) {
  auto source = given.words.empty() ? Source() : ReadSource(given, submitter);
  if (!source.ok()) return AsInvalid(source.error());
  if (!given.words.empty() &&
      (given.words_after_dashes || !source->script.empty() || source->draft.command == given.words)) {
    return Invalid("an allocation has no command", "`muster exec` runs one in it");
  }
  source->draft.alloc = true;
  return AsInvalid(Complete(*source, ToSettings(given, ""), submitter));
}

Result<Submission> ReadSlurmJob(const SlurmOptions& given, const std::vector<std::string>& words,
                                const Submitter& submitter) {
  Source source;
  SlurmOptions options = given;
  if (given.command() == SlurmCommand::kSbatch) {
    const std::string name = words.empty() ? given.Has("wrap") ? "wrap" : "sbatch" : words[0];
    source.script_path = Resolve(submitter.dir, name);
    MUSTER_ASSIGN(source.script, ReadBatchScript(given, words, source.script_path));
    MUSTER_ASSIGN(source.draft, ReadScript(source.script, Printable(name)));
    MUSTER_ASSIGN(options, AddSbatch(source.script, Printable(name), given, submitter, source.draft));
    source.draft.command.push_back(source.script_path);
    if (!words.empty())
      source.draft.command.insert(source.draft.command.end(), words.begin() + 1, words.end());
  } else {
    source.draft.alloc = true;
    MUSTER_TRY(AddSlurmOptions(given, submitter, source.draft));
  }
  MUSTER_ASSIGN(Submission submission, Complete(std::move(source), {}, submitter));
  submission.slurm_options = std::move(options);
  return submission;
}

Status CheckRunnableHere(const Submission& submission) {
  const std::string inherited = SearchPath(submission.payload.environment(), kDefaultPath);
  for (const pb::RoleSpec& role : submission.spec.roles()) {
    if (!role.image().empty() || role.runtime() == kReducerRuntime) continue;
    if (!IsDirectory(role.chdir())) {
      return Invalid("there is no directory " + Quoted(role.chdir()) + " to run in",
                     "create it, or change --chdir");
    }
    if (!role.setup().empty() || !submission.spec.requirements().empty() ||
        !submission.spec.packages().empty() || submission.spec.alloc() ||
        role.command(0).find("$(") != std::string::npos ||
        (submission.spec.has_tune() && role.command(0).find("{{") != std::string::npos))
      continue;
    const auto program = FindProgram(role.command(0), SearchPath(role.env(), inherited), role.chdir());
    if (!program.ok()) return Invalid(program.error().message, program.error().hint);
  }
  return {};
}

}  // namespace muster::jobspec
