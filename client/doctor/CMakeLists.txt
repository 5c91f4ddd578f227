muster_library(client_doctor evidence.cc findings.cc
               USES apiclient proto_admin_output proto_doctor
               HIDES client_requests jobspec_model proto_sharing_api proto_storage_api)
