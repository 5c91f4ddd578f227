muster_library(agent_peers blob_fetcher.cc blob_keeper.cc blob_server.cc held_blobs.cc peer_links.cc prefetches.cc
               USES agent_enrol agent_launch apiclient proto_storage_api
               HIDES common_logging filetree_saves filetree_stores)
