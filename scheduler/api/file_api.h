// The methods for jobs' files: uploads, saves and listings.
#pragma once

#include "proto/api.pb.h"
#include "proto/files_api.pb.h"
#include "scheduler/agents/unsent_files.h"
#include "scheduler/api/call.h"
#include "scheduler/data/blobs.h"
#include "scheduler/data/save_merger.h"
#include "scheduler/data/save_rounds.h"
#include "scheduler/peers/drain.h"

namespace muster::scheduler {

struct FileServices {
  Engine& engine;
  Blobs& blobs;
  SaveMerger& merger;
  SaveRounds& rounds;
  UnsentFiles& unsent_files;
  const Copies& copies;
};
using FileCall = Call<FileServices>;

Method<FileServices, pb::OfferTreeRequest, pb::OfferTreeResponse> OfferTree;
Method<FileServices, pb::PutBlobsRequest, pb::PutBlobsResponse> PutBlobs;
Method<FileServices, pb::GetBlobsRequest, pb::GetBlobsResponse> GetBlobs;
Method<FileServices, pb::ReadKeptFileRequest, pb::ReadKeptFileResponse> ReadKeptFile;
Method<FileServices, pb::ListFilesRequest, pb::ListFilesResponse> ListFiles;
Method<FileServices, pb::GetStartingFilesRequest, pb::StartingFiles> GetStartingFiles;
Method<FileServices, pb::JoinRoundRequest, pb::RoundStatus> JoinRound;
Method<FileServices, pb::SaveFilesRequest, pb::RoundStatus> SaveFiles;
Method<FileServices, pb::PublishFilesRequest, pb::PublishFilesResponse> PublishFiles;

}  // namespace muster::scheduler
