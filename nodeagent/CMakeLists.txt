add_subdirectory(inventory)
add_subdirectory(supervisor)
add_subdirectory(launch)

muster_program(muster-agent agent.cc config.cc identity.cc link.cc log_shipper.cc main.cc
               USES agent_inventory agent_launch common_daemon common_yaml proto_api)
