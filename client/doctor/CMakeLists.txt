muster_library(client_doctor evidence.cc findings.cc USES client_api proto_exam proto_upkeep HIDES proto_sharing_api)
