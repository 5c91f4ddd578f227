muster_library(client_local cluster.cc daemons.cc schedulers.cc shape.cc
               USES apiclient proto_cli
               HIDES client_host client_requests common_daemon common_proto proto_sharing_api)
