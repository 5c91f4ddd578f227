muster_library(apiclient client.cc contexts.cc endpoint.cc transfer.cc
               USES common_net filetree_trees proto_api
               HIDES common_config)
