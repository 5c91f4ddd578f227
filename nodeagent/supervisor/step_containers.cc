#include "nodeagent/supervisor/step_containers.h"

#include "common/base/format.h"
#include "common/base/text.h"
#include "nodeagent/contract/exec_environment.h"

namespace muster::supervisor {
namespace {

using ViewPointer = std::shared_ptr<StepContainers::View>;

bool IsBeingMade(const ViewPointer& view) { return !view->exec_env && view->failure.empty(); }

std::string MountsOf(const pb::Container& spec) {
  std::string mounts;
  for (const pb::Mount& mount : spec.mounts()) mounts += mount.SerializeAsString();
  return mounts;
}

void OrderView(const StageLink& stager, const StepContainers::View& view) {
  pb::StageOrder order;
  *order.mutable_remount() = view.spec;
  stager.Order(order);
}

}  // namespace

Result<std::shared_ptr<const StepContainers::View>> StepContainers::Request(const pb::Container& spec) {
  constexpr size_t kMaxViews = 16;
  const std::string key = spec.name().empty() ? spec.SerializeAsString() : "named " + spec.name();
  const auto found = containers_.find(key);
  const bool exists = found != containers_.end();
  if (exists && spec.existence() == pb::Container::MUST_BE_NEW)
    return Invalid("there is a container " + Quoted(spec.name()) + " already", "drop :create from its name");
  if (!exists && (spec.image().empty() || spec.existence() == pb::Container::MUST_EXIST))
    return Invalid("there is no container " + Quoted(spec.name()),
                   "make it in an earlier step, with --container-image");
  if (exists) {
    const std::vector<ViewPointer>& views = found->second.views;
    if (spec.mounts().empty() || spec.existence() == pb::Container::MUST_EXIST) return {views.back()};
    const auto same = std::ranges::find(views, MountsOf(spec),
                                        [](const ViewPointer& view) { return MountsOf(view->spec); });
    if (same != views.end()) return {*same};
  }
  size_t count = 0;
  for (const auto& [name, container] : containers_) count += container.views.size();
  if (count == kMaxViews) return Invalid(Format("a job's steps have at most {} containers", kMaxViews));
  StageLink stager;
  if (!exists) MUSTER_TRY(StartStager(spec, stager));
  Container& container = containers_.try_emplace(key, Container{std::move(stager), {}, made_}).first->second;
  const ViewPointer view = std::make_shared<View>(View{spec, {}, {}});
  if (exists && std::ranges::none_of(container.views, IsBeingMade)) OrderView(container.stager, *view);
  container.views.push_back(view);
  return {view};
}

Status StepContainers::StartStager(const pb::Container& spec, StageLink& stager) {
  const pb::Prepare& prepare = context_.plan.prepare();
  if (made_++ == 0 && !NeedsStager(prepare)) {
    MUSTER_TRY(context_.job_user.MakeOwnedDir(context_.dir.UserDir()));
    MUSTER_TRY(context_.cgroups.stage.Create(StagerMemoryMib(prepare)));
  }
  pb::StagePlan plan;
  *plan.mutable_plan() = context_.plan;
  pb::Container& wanted = *plan.mutable_plan()->mutable_prepare()->mutable_container() = spec;
  wanted.set_registry_auth(prepare.container().registry_auth());
  wanted.set_image_tree(spec.image() == prepare.container().image() ? prepare.container().image_tree() : "");
  plan.set_replica_dir(context_.dir.path());
  plan.set_step_container(made_);
  return stager.Start({&context_.cgroups.stage, context_.job_user.rights()}, plan);
}

std::vector<std::string> StepContainers::KeepStrayFiles() const {
  std::vector<std::string> notes;
  for (const auto& [number, layer] : layers_) {
    if (std::string note = layer.Keep(context_.job_user, true); !note.empty())
      notes.push_back(std::move(note));
  }
  return notes;
}

void StepContainers::Watch(std::vector<pollfd>& watched) const {
  for (const auto& [key, container] : containers_) watched.push_back({container.stager.fd(), POLLIN, 0});
}

void StepContainers::TakeReports() {
  for (auto entry = containers_.begin(); entry != containers_.end();) {
    auto& [stager, views, number] = entry->second;
    std::string failure;
    for (const pb::StageReport& report : stager.TakeReports()) {
      auto view = std::ranges::find_if(views, IsBeingMade);
      if (view == views.end() || (!report.has_ready() && !report.has_failure())) continue;
      if (report.has_ready()) (*view)->exec_env = report.ready();
      if (report.has_ready())
        layers_.try_emplace(number, context_.dir, context_.job_user, context_.plan, report.ready(), number);
      if (report.has_failure()) (*view)->failure = report.failure().message();
      if (view == views.begin()) failure = (*view)->failure;
      if (++view != views.end() && failure.empty()) OrderView(stager, **view);
    }
    if (failure.empty() && stager.fd() < 0) failure = "the process that made its container was killed";
    for (const ViewPointer& view : views) {
      if (IsBeingMade(view)) view->failure = failure;
    }
    std::erase_if(views, [](const ViewPointer& view) { return !view->failure.empty(); });
    entry = failure.empty() ? std::next(entry) : containers_.erase(entry);
  }
}

}  // namespace muster::supervisor
