muster_library(client_term csv.cc signals.cc terminal.cc USES common_os HIDES common_net)
