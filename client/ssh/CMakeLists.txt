muster_library(client_ssh fleet.cc USES common_base proto_admin_output HIDES common_os common_proto)
# The one program with a shared library: libssh needs Kerberos', and its licence asks that it can be replaced.
muster_program(muster-ssh main.cc session.cc steps.cc target.cc USES client_host client_sshd common_os dep::ssh
               proto_admin_output)
# libssh must use the system's OpenSSL alone, and not the copy in this program.
target_link_options(muster-ssh PRIVATE -Wl,--exclude-libs,ALL)
