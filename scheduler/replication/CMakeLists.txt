muster_library(scheduler_replication copy_check.cc etcd_client.cc etcd_server.cc file_copies.cc file_walk.cc follower.cc
               joining.cc leader.cc membership.cc receiver.cc shared_log.cc standby_links.cc standby_set.cc
               USES proto_replication proto_standby_api scheduler_blobs scheduler_config scheduler_logs scheduler_store
               HIDES common_daemon common_logging common_proto dep::zstd joblog)
