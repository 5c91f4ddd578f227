#include "nodeagent/stage/squashfs.h"

#include <fcntl.h>

#include "common/base/format.h"
#include "common/base/text.h"
#include "common/config/yaml.h"

namespace muster::stage {
namespace {

// Empty if the image lacks the file.
Result<std::string> ReadInside(StageContext& context, const std::string& image, const std::string& file) {
  MUSTER_ASSIGN(const StageContext::Outcome read,
                context.Run({{"rdsquashfs", "--cat", file, image}, {{"PATH", kDefaultPath}}}, false));
  return read.exit_code == 0 ? read.out : "";
}

// Enroot keeps the variables in /etc/environment. Its script /etc/rc enters the working directory, and passes
// its arguments to the entrypoint.
Result<Podman::Args> SettingsOf(StageContext& context, const std::string& image) {
  Podman::Args changes;
  MUSTER_ASSIGN(const std::string variables, ReadInside(context, image, "/etc/environment"));
  for (const std::string_view line : Split(variables, '\n')) {
    const size_t equals = line.find('=');
    if (equals == std::string_view::npos || equals == 0 ||
        line.substr(0, equals).find_first_of("# ") != std::string_view::npos)
      continue;
    std::string_view value = line.substr(equals + 1);
    if (value.size() > 1 && value.front() == value.back() && (value.front() == '"' || value.front() == '\''))
      value = value.substr(1, value.size() - 2);
    changes.push_back(Format("--change=ENV {}={}", line.substr(0, equals), value));
  }
  MUSTER_ASSIGN(const std::string script, ReadInside(context, image, "/etc/rc"));
  for (const std::string_view line : Split(script, '\n')) {
    const auto words = SplitWords(line);
    if (!words.ok() || words->size() < 2) continue;
    if ((*words)[0] == "cd") changes.push_back("--change=WORKDIR " + (*words)[1]);
    if ((*words)[0] != "exec" || words->back() != "$@") continue;
    std::vector<std::string> quoted;
    std::transform(words->begin() + 1, words->end() - 1, std::back_inserter(quoted), YamlQuote);
    if (!quoted.empty()) changes.push_back("--change=ENTRYPOINT [" + Join(quoted, ",") + "]");
  }
  return changes;
}

}  // namespace

bool IsSquashfs(const std::string& path) {
  const auto file = Open(path, O_RDONLY | O_NONBLOCK);
  const auto magic = file.ok() ? ReadAt(file->get(), 0, 4) : file.error();
  return magic.ok() && *magic == "hsqs";
}

Result<std::string> ImportSquashfs(StageContext& context, Podman& podman, const std::string& path,
                                   const std::string& activity) {
  if (!FindProgram("sqfs2tar", kDefaultPath, "/").ok())
    return Error{ErrorCode::kFailed, "it has no sqfs2tar, which reads .sqsh images",
                 "install squashfs-tools-ng there"};
  const std::string archive = podman.dir() + "/files.tar";
  MUSTER_TRY(context.RunToSuccess({{"sh", "-c", R"(exec sqfs2tar --no-xattr "$0" >"$1")", path, archive},
                                   {{"PATH", kDefaultPath}},
                                   nullptr,
                                   activity},
                                  "unpacking " + Quoted(path)));
  MUSTER_ASSIGN(Podman::Args args, SettingsOf(context, path));
  args.insert(args.begin(), {"import", "--quiet"});
  args.push_back(archive);
  const auto imported = podman.Expect(podman.Run(args, activity), "import " + Quoted(path));
  MUSTER_TRY(RemoveTree(archive));
  MUSTER_TRY(imported);
  const std::string id = LastLine(*imported);
  return id.substr(id.find(':') + 1);
}

}  // namespace muster::stage
