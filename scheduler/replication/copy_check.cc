#include "scheduler/replication/copy_check.h"

#include <fcntl.h>

#include "common/base/format.h"
#include "common/net/event_loop.h"
#include "joblog/log_file.h"
#include "joblog/log_frames.h"
#include "scheduler/replication/file_walk.h"

namespace muster::replication {
namespace {

using Damage = pb::StandbyReply::Damage;

Result<pb::StandbyReply> Ask(CopyCheck::Standby& standby, pb::LeaderRequest request) {
  // It may have to read a whole log.
  return standby.link.Call(std::move(request),
                           {net::MonotonicNow() + std::chrono::minutes(10), -1, standby.is_alive});
}

Status FetchCopy(CopyCheck::Standby& standby, const std::string& path, const std::string& to) {
  MUSTER_TRY(MakeDirs(DirName(to)));
  MUSTER_ASSIGN(const Fd file, Open(to, O_WRONLY | O_CREAT | O_TRUNC));
  pb::LeaderRequest request;
  request.mutable_read()->set_path(path);
  while (true) {
    MUSTER_ASSIGN(const pb::StandbyReply reply, Ask(standby, request));
    const pb::MirroredFile& part = reply.read();
    MUSTER_TRY(WriteAt(file.get(), part.offset(), part.data()));
    if (part.data().empty() || !path.ends_with(".log")) return {};
    request.mutable_read()->set_offset(part.offset() + part.data().size());
  }
}

Result<std::vector<Damage>> DamageOn(CopyCheck::Standby& standby) {
  std::vector<Damage> all;
  pb::LeaderRequest request;
  request.set_verifies(true);
  for (request.set_listing(pb::LeaderRequest::FIRST_PAGE);;
       request.set_listing(pb::LeaderRequest::NEXT_PAGE)) {
    MUSTER_ASSIGN(const pb::StandbyReply page, Ask(standby, request));
    if (page.listed().empty()) return all;
    std::ranges::copy_if(page.damage(), std::back_inserter(all),
                         [](const Damage& each) { return IsMirrored(each.path()); });
  }
}

}  // namespace

bool CopyCheck::TryCopies(const std::string& path, const std::function<bool(const std::string& dir)>& mend) {
  if (standbys_.empty()) return false;
  const std::string relative = path.substr(state_dir_.size() + 1);
  const std::string dir = state_dir_ + "/replication/fetched";
  const bool is_mended = IsMirrored(relative) && std::ranges::any_of(standbys_, [&](Standby& standby) {
                           return FetchCopy(standby, relative, Resolve(dir, relative)).ok() && mend(dir);
                         });
  (void)RemoveTree(dir);
  return is_mended;
}

Status CopyCheck::Resend(Standby& standby, const Damage& damage) {
  pb::LeaderRequest request;
  pb::MirroredFile& file = *request.add_files();
  if (!damage.path().ends_with(".log")) {
    std::optional<pb::MirroredFile> own = ReadMirroredFile(state_dir_, damage.path());
    if (!own) return {};
    file = std::move(*own);
    MUSTER_TRY(Ask(standby, std::move(request)));
    return {};
  }
  file.set_path(damage.path());
  const auto log = Open(Resolve(state_dir_, damage.path()), O_RDONLY);
  for (uint64_t at = damage.begin(); log.ok() && at < damage.end(); at = file.offset() + file.data().size()) {
    auto run = ReadFrames(log->get(), at, kSegmentBytes);
    if (!run.ok() || run->frames.empty() || run->offset >= damage.end()) break;
    file.set_offset(run->offset);
    file.set_data(std::move(run->frames));
    MUSTER_TRY(Ask(standby, request));
  }
  return {};
}

Status CopyCheck::CheckStandby(Standby& standby, bool repairs, std::vector<Finding>& findings) {
  MUSTER_ASSIGN(const std::vector<Damage> before, DamageOn(standby));
  std::vector<Damage> after = before;
  if (repairs && !before.empty()) {
    for (const Damage& damage : before) MUSTER_TRY(Resend(standby, damage));
    MUSTER_ASSIGN(after, DamageOn(standby));
  }
  std::map<std::string, bool> is_repaired;
  for (const Damage& damage : before) is_repaired[damage.path()] = true;
  for (const Damage& damage : after) is_repaired[damage.path()] = false;
  for (const auto& [path, is_whole] : is_repaired) {
    findings.push_back({Format("{}:{}", standby.name, path),
                        Format("the copy of {} on standby {} is damaged", path, standby.name), is_whole});
  }
  return {};
}

std::vector<CopyCheck::Finding> CopyCheck::CheckStandbys(bool repairs) {
  std::vector<Finding> findings;
  for (Standby& standby : standbys_) {
    if (const Status checked = CheckStandby(standby, repairs, findings); !checked.ok())
      findings.push_back({standby.name + ":", Format("the copies on standby {} were not checked: {}",
                                                     standby.name, checked.error().Line())});
  }
  return findings;
}

}  // namespace muster::replication
