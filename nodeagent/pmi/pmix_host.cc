#include "nodeagent/pmi/pmix_host.h"

#include <dlfcn.h>
#include <pmix_server.h>
#include <unistd.h>

#include <deque>

#include "nodeagent/contract/pmi_contract.h"

namespace muster::pmi {
namespace {

// The library's calls to its host take no context.
Ranks* served_ranks = nullptr;
Gatherer* served_gatherer = nullptr;

// Builds pmix_info_t by hand, since the header's macros call functions that differ between releases.
class Infos {
 public:
  void Add(const char* key, uint32_t value) { Next(key, PMIX_UINT32).uint32 = value; }
  void AddShort(const char* key, int value) { Next(key, PMIX_UINT16).uint16 = static_cast<uint16_t>(value); }
  void AddRank(const char* key, uint32_t value) { Next(key, PMIX_PROC_RANK).rank = value; }
  void Add(const char* key, std::string value) {
    Next(key, PMIX_STRING).string = texts_.emplace_back(std::move(value)).data();
  }
  // `inner` must outlive this.
  void Add(const char* key, Infos& inner) {
    Next(key, PMIX_DATA_ARRAY).darray =
        &arrays_.emplace_back(pmix_data_array_t{PMIX_INFO, inner.size(), inner.data()});
  }
  pmix_info_t* data() { return infos_.data(); }
  [[nodiscard]] size_t size() const { return infos_.size(); }

 private:
  decltype(pmix_value_t::data)& Next(const char* key, pmix_data_type_t type) {
    pmix_info_t& info = infos_.emplace_back();
    std::string_view(key).copy(info.key, PMIX_MAX_KEYLEN);
    info.value.type = type;
    return info.value.data;
  }

  std::vector<pmix_info_t> infos_;
  std::deque<std::string> texts_;
  std::deque<pmix_data_array_t> arrays_;
};

std::string RankList(const pb::Step::Part& part) {
  std::vector<std::string> ranks;
  for (const uint32_t rank : part.ranks()) ranks.push_back(std::to_string(rank));
  return Join(ranks, ",");
}

// `of_ranks` keeps what `job` points to.
void DescribeStep(const Ranks& ranks, const std::vector<std::string>& hosts, Infos& job,
                  std::deque<Infos>& of_ranks) {
  const pb::Step& step = ranks.step();
  for (const char* key : {PMIX_JOB_SIZE, PMIX_UNIV_SIZE, PMIX_MAX_PROCS}) job.Add(key, step.shape().tasks());
  job.Add(PMIX_LOCAL_SIZE, ranks.part().ranks_size());
  job.Add(PMIX_LOCAL_PEERS, RankList(ranks.part()));
  job.AddRank(PMIX_LOCALLDR, ranks.part().ranks(0));
  std::vector<std::string> lists;
  for (int node = 0; node < step.parts_size(); ++node) {
    const pb::Step::Part& part = step.parts(node);
    lists.push_back(RankList(part));
    for (int local = 0; local < part.ranks_size(); ++local) {
      Infos& own = of_ranks.emplace_back();
      for (const char* key : {PMIX_RANK, PMIX_GLOBAL_RANK, PMIX_APP_RANK})
        own.AddRank(key, part.ranks(local));
      for (const char* key : {PMIX_LOCAL_RANK, PMIX_NODE_RANK}) own.AddShort(key, local);
      own.Add(PMIX_APPNUM, part.component());
      own.Add(PMIX_NODEID, node);
      own.Add(PMIX_HOSTNAME, hosts[node]);
      job.Add(PMIX_PROC_DATA, own);
    }
  }
  job.Add(PMIX_NODE_MAP, "raw:" + Join(hosts, ","));
  job.Add(PMIX_PROC_MAP, "raw:" + Join(lists, ";"));
}

void JoinFence(std::span<const pmix_proc_t> procs, std::string data, pmix_modex_cbfunc_t done,
               void* context) {
  std::set<uint32_t> members;
  for (const pmix_proc_t& proc : procs) members.insert(proc.rank);
  const bool has_all = members.contains(PMIX_RANK_WILDCARD);
  std::string topic = "pmix";
  for (const uint32_t rank : members) topic += Format(" {}", rank);
  const auto nodes = std::ranges::count_if(served_ranks->step().parts(), [&](const pb::Step::Part& part) {
    return has_all ||
           std::ranges::any_of(part.ranks(), [&](uint32_t rank) { return members.contains(rank); });
  });
  served_gatherer->Join(topic, static_cast<uint32_t>(nodes), std::move(data),
                        [done, context](std::string all) {
                          served_ranks->OnGathered();
                          auto* kept = new std::string(std::move(all));
                          done(
                              PMIX_SUCCESS, kept->empty() ? nullptr : kept->data(), kept->size(), context,
                              [](void* text) { delete static_cast<std::string*>(text); }, kept);
                        });
}

pmix_server_module_t HostCalls() {
  pmix_server_module_t calls{};
  calls.client_connected = [](const pmix_proc_t* proc, void*, pmix_op_cbfunc_t, void*) {
    served_ranks->OnInit(proc->rank);
    return PMIX_OPERATION_SUCCEEDED;
  };
  calls.client_finalized = [](const pmix_proc_t* proc, void*, pmix_op_cbfunc_t, void*) {
    served_ranks->OnFinalize(proc->rank);
    return PMIX_OPERATION_SUCCEEDED;
  };
  calls.abort = [](const pmix_proc_t* proc, void*, int code, const char*, pmix_proc_t*, size_t,
                   pmix_op_cbfunc_t done, void* context) {
    served_ranks->OnAbort(proc->rank, std::to_string(code));
    done(PMIX_SUCCESS, context);
    return PMIX_SUCCESS;
  };
  calls.fence_nb = [](const pmix_proc_t procs[], size_t count, const pmix_info_t*, size_t, char* data,
                      size_t size, pmix_modex_cbfunc_t done, void* context) {
    JoinFence({procs, count}, size == 0 ? "" : std::string(data, size), done, context);
    return PMIX_SUCCESS;
  };
  return calls;
}

Status Check(pmix_status_t status, const char* what) {
  if (status == PMIX_SUCCESS || status == PMIX_OPERATION_SUCCEEDED) return {};
  return Error{ErrorCode::kFailed, Format("PMIx cannot {} (error {})", what, status), "use mpirun"};
}

}  // namespace

Result<uint32_t> StartPmix(const pb::PmiPlan& plan, const std::vector<std::string>& hosts, Ranks& ranks,
                           Gatherer& gatherer) {
  served_ranks = &ranks;
  served_gatherer = &gatherer;
  void* library = dlopen("libpmix.so.2", RTLD_NOW | RTLD_GLOBAL);
  // That function came with PMIx 4.
  if (library == nullptr || dlsym(library, "PMIx_server_define_process_set") == nullptr)
    return Error{ErrorCode::kFailed, "srun needs PMIx 4.1 or newer to start Open MPI's ranks",
                 "install libpmix2 on the nodes, or use mpirun"};
#define MUSTER_PMIX(name) reinterpret_cast<decltype(&(name))>(dlsym(library, #name))
  setenv("PMIX_MCA_gds", "hash", 1);
  setenv("PMIX_MCA_psec", "native", 1);
  // The library may go on pointing into these.
  static pmix_server_module_t calls = HostCalls();
  Infos server;
  server.Add(PMIX_SERVER_NSPACE, supervisor::kPmixServerName);
  server.AddRank(PMIX_SERVER_RANK, 0);
  server.Add(PMIX_HOSTNAME, hosts[ranks.own()]);
  server.Add(PMIX_SERVER_TMPDIR, plan.temp_dir());
  server.Add(PMIX_SYSTEM_TMPDIR, plan.temp_dir());
  MUSTER_TRY(Check(MUSTER_PMIX(PMIx_server_init)(&calls, server.data(), server.size()), "start"));

  pmix_proc_t proc{};
  supervisor::PmixNamespace(plan.pmi()).copy(proc.nspace, PMIX_MAX_NSLEN);
  Infos job;
  std::deque<Infos> of_ranks;
  job.Add(PMIX_JOBID, Format("{}.{}", plan.id().job(), ranks.step().srun_id()));
  DescribeStep(ranks, hosts, job, of_ranks);
  // Without a callback, these calls wait.
  MUSTER_TRY(Check(MUSTER_PMIX(PMIx_server_register_nspace)(proc.nspace, ranks.part().ranks_size(),
                                                            job.data(), job.size(), nullptr, nullptr),
                   "take the step"));
  for (const uint32_t rank : ranks.part().ranks()) {
    proc.rank = rank;
    MUSTER_TRY(Check(MUSTER_PMIX(PMIx_server_register_client)(&proc, plan.in_container() ? 0 : getuid(),
                                                              plan.in_container() ? 0 : getgid(), nullptr,
                                                              nullptr, nullptr),
                     "take a rank"));
  }
  char** variables = nullptr;
  MUSTER_TRY(Check(MUSTER_PMIX(PMIx_server_setup_fork)(&proc, &variables), "tell its address"));
#undef MUSTER_PMIX
  for (char** each = variables; each != nullptr && *each != nullptr; ++each) {
    const std::string_view assignment = *each;
    const auto port = ParseDigits(assignment.substr(assignment.rfind(':') + 1));
    if (assignment.starts_with("PMIX_SERVER_URI") && port) return static_cast<uint32_t>(*port);
  }
  return Check(PMIX_ERR_NOT_FOUND, "tell its address").error();
}

}  // namespace muster::pmi
