muster_library(common_proto api_answers.cc json.cc USES common_net HIDES proto_api)
