muster_library(client_fleet fleet.cc USES common_net proto_upkeep HIDES common_json)
# The one program with a shared library: libssh needs Kerberos', and its licence asks that it can be replaced.
muster_program(muster-ssh main.cc session.cc steps.cc USES common proto_upkeep dep::ssh)
