muster_embed(program.inc . node_test.py)
muster_library(client_qualify outliers.cc test_jobs.cc
               USES apiclient proto_admin_output
               HIDES client_session common_proto)
