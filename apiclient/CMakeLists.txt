muster_library(apiclient client.cc contexts.cc endpoint.cc job_files.cc leader_search.cc scheduler_places.cc transfer.cc
               USES common_net filetree_trees proto_api proto_files_api
               HIDES common_config filetree_saves)
