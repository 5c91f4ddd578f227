muster_library(client_local cluster.cc daemons.cc shape.cc USES client_api proto_cli proto_sharing_api HIDES common_daemon common_yaml)
