// Protobuf's descriptors register on first use, as proto/CMakeLists.txt arranges: at start-up that would
// take a quarter of a short command's time. But protobuf does not lock a registration against a lookup.
#pragma once

#include <google/protobuf/generated_message_reflection.h>

#include <utility>

namespace muster {

// Each generated file has a static one.
class LateDescriptors {
 public:
  explicit LateDescriptors(const google::protobuf::internal::DescriptorTable* table) noexcept
      : table_(table), next_(std::exchange(Waiting(), this)) {}

  // Call it before starting a thread that may use reflection, JSON or an enum's name.
  static void RegisterAll() {
    for (const auto* each = std::exchange(Waiting(), nullptr); each != nullptr; each = each->next_) {
      const google::protobuf::internal::AddDescriptorsRunner registered(each->table_);
    }
  }

 private:
  static const LateDescriptors*& Waiting() noexcept {
    static const LateDescriptors* first = nullptr;
    return first;
  }

  const google::protobuf::internal::DescriptorTable* table_;
  const LateDescriptors* next_;
};

}  // namespace muster
