muster_library(common_daemon daemon.cc systemd.cc
               USES common_config common_net common_os
               HIDES common_logging)
