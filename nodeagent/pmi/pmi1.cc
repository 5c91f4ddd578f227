#include "nodeagent/pmi/pmi1.h"

#include <unistd.h>

#include <array>

#include "common/base/format.h"
#include "common/base/text.h"

namespace muster::pmi {
namespace {

constexpr size_t kMaxValueBytes = 1024;

// The value of `key` in a request such as "cmd=get kvsname=job key=address".
std::string FieldOf(std::string_view request, std::string_view key) {
  for (const std::string_view word : Split(request, ' ')) {
    if (word.starts_with(key) && word.substr(key.size()).starts_with('='))
      return std::string(word.substr(key.size() + 1));
  }
  return "";
}

}  // namespace

// "(first node,nodes,ranks on each)" for each stretch of ranks.
std::string ProcessMapping(const pb::Step& step) {
  std::vector<int> node_of(step.shape().tasks());
  for (int node = 0; node < step.parts_size(); ++node) {
    for (const uint32_t rank : step.parts(node).ranks()) node_of.at(rank) = node;
  }
  std::vector<std::array<int, 3>> stretches;
  for (auto rank = node_of.begin(); rank != node_of.end();) {
    const int node = *rank;
    const auto end = std::find_if(rank, node_of.end(), [&](int other) { return other != node; });
    const auto count = static_cast<int>(end - std::exchange(rank, end));
    const bool goes_on = !stretches.empty() && stretches.back()[0] + stretches.back()[1] == node &&
                         stretches.back()[2] == count;
    if (!goes_on) stretches.push_back({node, 0, count});
    ++stretches.back()[1];
  }
  std::string text = "(vector";
  for (const auto& [first, nodes, each] : stretches) text += Format(",({},{},{})", first, nodes, each);
  return text.size() + 1 < kMaxValueBytes ? text + ")" : "";
}

Pmi1::Pmi1(Ranks& ranks, Gatherer& gatherer, std::string name)
    : ranks_(ranks), gatherer_(gatherer), name_(std::move(name)) {
  if (const std::string mapping = ProcessMapping(ranks.step()); !mapping.empty())
    values_["PMI_process_mapping"] = mapping;
}

void Pmi1::Serve(int connection) {
  uint32_t rank = 0;
  std::string pending;
  std::array<char, 4 * kMaxValueBytes> buffer;
  for (ssize_t size = 0;
       pending.size() < buffer.size() && (size = read(connection, buffer.data(), buffer.size())) > 0;) {
    pending.append(buffer.data(), size);
    for (size_t end = 0; (end = pending.find('\n')) != std::string::npos; pending.erase(0, end + 1)) {
      if (const std::string answer = Answer(std::string_view(pending).substr(0, end), rank); !answer.empty())
        (void)WriteAll(connection, answer + "\n");
    }
  }
}

std::string Pmi1::Answer(std::string_view request, uint32_t& rank) {
  const std::string command = FieldOf(request, "cmd");
  const uint32_t size = ranks_.step().shape().tasks();
  if (command == "initack") {
    ranks_.OnInit(rank = static_cast<uint32_t>(ParseDigits(FieldOf(request, "pmiid")).value_or(0)));
    return Format("cmd=initack\ncmd=set size={}\ncmd=set rank={}\ncmd=set debug=0", size, rank);
  }
  if (command == "init" && FieldOf(request, "pmi_version") == "1")
    return "cmd=response_to_init pmi_version=1 pmi_subversion=1 rc=0";
  if (command == "get_maxes")
    return Format("cmd=maxes kvsname_max=256 keylen_max=64 vallen_max={}", kMaxValueBytes);
  if (command == "get_appnum") return Format("cmd=appnum appnum={}", ranks_.part().component());
  if (command == "get_my_kvsname") return "cmd=my_kvsname kvsname=" + name_;
  if (command == "get_universe_size") return Format("cmd=universe_size size={}", size);
  if (command == "put") {
    const std::lock_guard lock(mutex_);
    const std::string key = FieldOf(request, "key");
    news_ += Format("{} {}\n", key, values_[key] = FieldOf(request, "value"));
    return "cmd=put_result rc=0 msg=success";
  }
  if (command == "get") {
    const std::lock_guard lock(mutex_);
    const auto found = values_.find(FieldOf(request, "key"));
    return found == values_.end() ? "cmd=get_result rc=-1 msg=not_found value=unknown"
                                  : "cmd=get_result rc=0 msg=success value=" + found->second;
  }
  if (command == "barrier_in") {
    AwaitBarrier();
    return "cmd=barrier_out";
  }
  if (command == "finalize") {
    ranks_.OnFinalize(rank);
    return "cmd=finalize_ack";
  }
  // After an answer to its abort, or on a closed connection, MPICH would carry on.
  command == "abort" ? ranks_.OnAbort(rank, FieldOf(request, "exitcode"))
                     : FailStep(Format("task {} has asked PMI for {}, which is not supported; use mpiexec",
                                       rank, Quoted(request)));
  return "";
}

void Pmi1::AwaitBarrier() {
  std::unique_lock lock(mutex_);
  const uint64_t barrier = barriers_;
  if (++at_barrier_ == ranks_.part().ranks_size()) {
    at_barrier_ = 0;
    std::string news = std::exchange(news_, {});
    lock.unlock();
    gatherer_.Join("pmi1", ranks_.step().parts_size(), std::move(news), [this](const std::string& all) {
      ranks_.OnGathered();
      const std::lock_guard merging(mutex_);
      for (const std::string_view line : Split(all, '\n')) {
        const size_t gap = line.find(' ');
        if (gap != std::string_view::npos) values_[std::string(line.substr(0, gap))] = line.substr(gap + 1);
      }
      ++barriers_;
      released_.notify_all();
    });
    lock.lock();
  }
  released_.wait(lock, [&] { return barriers_ != barrier; });
}

}  // namespace muster::pmi
