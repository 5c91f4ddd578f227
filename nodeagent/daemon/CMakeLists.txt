muster_program(muster-agent agent.cc main.cc node_gpus.cc
               USES agent_doctor agent_enrol agent_links agent_peers agent_pmi agent_stage agent_upkeep agent_watch common_daemon common_logging)
