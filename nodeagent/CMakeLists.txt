add_subdirectory(cgroups)
add_subdirectory(inventory)
add_subdirectory(supervisor)
add_subdirectory(launch)
add_subdirectory(saving)
add_subdirectory(stage)
add_subdirectory(watch)

muster_library(agent_link link.cc USES common_net)
muster_program(muster-agent agent.cc config.cc examiner.cc identity.cc keeper.cc log_shipper.cc main.cc
               membership.cc self_check.cc submit_socket.cc taps.cc
               USES agent_inventory agent_launch agent_link agent_stage agent_watch common_api common_daemon common_yaml proto_api)
