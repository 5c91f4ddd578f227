#include "parallel/reducers.h"

#include <ATen/ATen.h>
#include <c10/core/Event.h>
#include <c10/core/StreamGuard.h>
#include <c10/core/impl/VirtualGuardImpl.h>
#include <c10/core/thread_pool.h>

#include <future>

#include "reducer/client.h"

namespace parallel {
namespace {

reducer::Type TypeOf(const at::Tensor& tensor) {
  if (tensor.scalar_type() == at::kFloat) return reducer::Type::kFloat32;
  if (tensor.scalar_type() == at::kBFloat16) return reducer::Type::kBfloat16;
  if (tensor.scalar_type() == at::kHalf) return reducer::Type::kFloat16;
  throw std::runtime_error("reducers sum only fp32, bf16 and fp16");
}

struct Pool {
  // For a tensor on a GPU, `filled` follows whatever has filled it. The copies have a stream of their own and
  // pinned memory, so that they do not queue behind the rest of the backward pass. Each blocks until it is
  // done.
  void Sum(const at::Tensor& tensor, const c10::Event& filled) {
    if (failure) std::rethrow_exception(failure);
    if (tensor.is_cpu()) return SumOnHost(tensor);
    const c10::Stream side =
        c10::impl::VirtualGuardImpl(tensor.device().type()).getStreamFromGlobalPool(tensor.device());
    filled.block(side);
    const c10::StreamGuard on_side_stream(side);
    const at::Tensor host =
        at::empty(tensor.sizes(), tensor.options().device(at::kCPU).pinned_memory(true)).copy_(tensor);
    SumOnHost(host);
    tensor.copy_(host);
  }

  void SumOnHost(const at::Tensor& host) {
    try {
      client.Sum(host.data_ptr(), host.numel(), TypeOf(host));
    } catch (const std::exception&) {
      failure = std::current_exception();
      throw;
    }
  }

  reducer::Client client;
  std::exception_ptr failure = {};
  c10::ThreadPool thread{1};
};

}  // namespace

Summer ConnectToReducers(const Group& group) {
  const std::string addresses = Variable("MUSTER_REDUCERS");
  if (addresses.empty()) return {};
  const std::shared_ptr<Pool> pool(
      new Pool{reducer::Client(addresses, group.rank(), group.size(), group.timeout())});
  return [pool](const at::Tensor& tensor) -> Wait {
    const auto filled = std::make_shared<c10::Event>(tensor.device().type());
    if (!tensor.is_cpu())
      filled->record(c10::impl::VirtualGuardImpl(tensor.device().type()).getStream(tensor.device()));
    const auto task = std::make_shared<std::packaged_task<void()>>(
        [own = pool.get(), tensor, filled] { own->Sum(tensor, *filled); });
    Wait wait = [done = task->get_future().share()] { done.get(); };
    pool->thread.run([task] { (*task)(); });
    return wait;
  };
}

}  // namespace parallel
