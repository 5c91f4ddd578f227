#include "scheduler/api/spec_api.h"

#include <map>

#include "jobspec/formats/presets.h"
#include "jobspec/formats/submission.h"
#include "jobspec/model/limits.h"
#include "jobspec/model/runtimes.h"
#include "jobspec/model/validation.h"

namespace muster::scheduler {
namespace {

pb::Site SiteOf(const SpecServices& services) {
  std::map<std::string, pb::Accelerator> by_model;
  for (const auto& [name, node] : services.engine.uncommitted().nodes) {
    std::map<std::string, uint32_t> counts;
    for (const pb::Gpu& gpu : node.record.inventory().gpus()) ++counts[gpu.model()];
    for (const auto& [model, count] : counts) {
      pb::Accelerator& kind = by_model[model];
      kind.set_model(model);
      kind.set_count(kind.count() + count);
      kind.set_most_per_node(std::max(kind.most_per_node(), count));
    }
  }
  pb::Site site = services.config.site;
  for (auto& [model, kind] : by_model) *site.add_accelerators() = std::move(kind);
  return site;
}

Result<pb::ReadSpecResponse> Read(const pb::ReadSpecRequest& request, const pb::Site& site) {
  const jobspec::Submitter submitter{
      .dir = request.dir(),
      .environment = {request.environment().begin(), request.environment().end()},
      .is_outside = request.is_outside(),
      .site = [&] { return &site; },
      .is_remote = true,
      .is_dry_run = request.dry_run(),
      .wants_experiment = request.experiment()};
  MUSTER_ASSIGN(jobspec::Submission submission,
                jobspec::ReadText({request.text(),
                                   request.file_name(),
                                   {request.args().begin(), request.args().end()},
                                   request.options()},
                                  submitter));
  pb::ReadSpecResponse response;
  *response.mutable_spec() = std::move(submission.spec);
  *response.mutable_payload() = std::move(submission.payload);
  response.mutable_warnings()->Assign(submission.warnings.begin(), submission.warnings.end());
  return response;
}

}  // namespace

Status ListRuntimes(const SpecCall& call, const pb::ListRuntimesRequest& /*request*/,
                    const Reply<pb::ListRuntimesResponse>& reply) {
  pb::ListRuntimesResponse response;
  const pb::Site& site = *response.mutable_site() = SiteOf(call.services);
  const auto add = [&](std::string_view name, std::string_view description) -> pb::Runtime& {
    pb::Runtime& view = *response.add_runtimes();
    view.set_name(std::string(name));
    view.set_description(std::string(description));
    view.set_is_default(name == jobspec::kDefaultRuntime);
    view.set_runtime(std::string(jobspec::CheckRuntime(name).ok() ? name : jobspec::kDefaultRuntime));
    *view.mutable_accelerators() = site.accelerators();
    return view;
  };
  for (const jobspec::Runtime& runtime : jobspec::Runtimes()) add(runtime.name, runtime.description);
  for (const pb::Preset& preset : jobspec::AllPresets(&site)) {
    pb::Runtime& view = add(preset.name(), preset.description());
    for (const pb::Setting& option : preset.options()) {
      if (option.name() == "runtime") {
        view.set_runtime(option.value());
      } else if (option.name() == "image") {
        view.set_image(option.value());
      } else {
        view.add_defaults(option.name() + "=" + option.value());
      }
    }
  }
  reply(std::move(response));
  return {};
}

Status ReadSpec(const SpecCall& call, const pb::ReadSpecRequest& request,
                const Reply<pb::ReadSpecResponse>& reply) {
  MUSTER_TRY(jobspec::CheckText(request.dir(), jobspec::kMaxPathBytes));
  MUSTER_TRY(jobspec::CheckText(request.options(), jobspec::kMaxScriptBytes));
  if (!request.dir().starts_with('/')) return Invalid("dir must be an absolute path");
  // A large file takes too long for the thread that schedules.
  call.services.reader.Post([&loop = call.services.loop, request, site = SiteOf(call.services),
                             reply = Reply<pb::ReadSpecResponse>(reply)]() mutable {
    loop.Post([reply = std::move(reply), read = Read(request, site)] { reply(read); });
  });
  return {};
}

}  // namespace muster::scheduler
