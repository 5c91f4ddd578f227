#include "parallel/reducers.h"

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
  // On a GPU the copies use the default stream, and so follow whatever has filled the tensor.
  void Sum(const at::Tensor& tensor) {
    if (failure) std::rethrow_exception(failure);
    const at::Tensor host = tensor.cpu();
    try {
      client.Sum(host.data_ptr(), host.numel(), TypeOf(host));
    } catch (const std::exception&) {
      failure = std::current_exception();
      throw;
    }
    if (!tensor.is_cpu()) tensor.copy_(host);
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
    const auto task =
        std::make_shared<std::packaged_task<void()>>([own = pool.get(), tensor] { own->Sum(tensor); });
    Wait wait = [done = task->get_future().share()] { done.get(); };
    pool->thread.run([task] { (*task)(); });
    return wait;
  };
}

}  // namespace parallel
