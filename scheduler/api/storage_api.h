// The methods for stored data sets, and for what is stored where.
#pragma once

#include "scheduler/api/call.h"
#include "scheduler/peers/copies.h"

namespace muster::scheduler {

struct StorageServices {
  net::Executor& loop;
  Engine& engine;
  Blobs& blobs;
  const Copies& copies;
};
using StorageCall = Call<StorageServices>;

Method<StorageServices, pb::PutDataSetRequest, pb::DataSet> PutDataSet;
Method<StorageServices, pb::ListDataSetsRequest, pb::ListDataSetsResponse> ListDataSets;
Method<StorageServices, pb::RemoveDataSetRequest, pb::DataSet> RemoveDataSet;
Method<StorageServices, pb::GetStorageRequest, pb::Storage> GetStorage;

}  // namespace muster::scheduler
