muster_library(client_local cluster.cc daemons.cc shape.cc
               USES apiclient proto_cli
               HIDES client_host client_requests common_daemon proto_sharing_api)
