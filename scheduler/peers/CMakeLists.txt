muster_library(scheduler_peers blob_nodes.cc copies.cc drain.cc prefetcher.cc shared_builds.cc
               USES scheduler_agents
               HIDES common_logging jobspec_launch)
