// The part of etcd that Muster uses: transactions on keys. The simulator has a model of it.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "common/base/result.h"
#include "common/base/units.h"
#include "proto/replication.pb.h"

namespace muster::replication {

class Etcd {
 public:
  // Holds if the key has `value` or, without one, was last written at `revision`. That is 0 for a missing
  // key.
  struct Condition {
    std::string key;
    std::optional<std::string> value = {};
    int64_t revision = 0;
  };
  struct Operation {
    enum class Kind { kGet, kPut, kDelete };

    Kind kind;
    std::string key;
    // What kPut writes. For the others, the end of a range of keys, or empty for one key.
    std::string value_or_end = {};
    // The most entries that kGet returns, or 0 for all.
    uint32_t limit = 0;
  };
  struct Transaction {
    std::vector<Condition> conditions = {};
    std::vector<Operation> then = {};
    std::vector<Operation> otherwise = {};
    // Lets a member without a majority answer gets from what it has.
    bool may_be_stale = false;
  };

  virtual ~Etcd() = default;

  // Thread-safe. Tries until `patience` is over, so the transaction may run several times, even after the
  // call has returned. The answer has one response for each operation. Fails with kTooLarge if etcd is full.
  virtual Result<pb::EtcdAnswer> Run(const Transaction& transaction, Millis patience) = 0;
  // Lets etcd forget the values that were overwritten or deleted up to `revision`.
  virtual Status Compact(int64_t revision) = 0;
};

}  // namespace muster::replication
