muster_library(client_sshd channel.cc server.cc USES client_session HIDES dep::ssh)
