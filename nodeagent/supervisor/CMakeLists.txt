muster_library(replica_dir cache_entry.cc descendants.cc habitat.cc jobs_unit.cc mount_point.cc nursery.cc processes.cc replica_dir.cc
               spawn.cc USES agent_cgroups)
muster_program(muster-supervisor doorbell.cc ending.cc job_view.cc last_change.cc main.cc metrics_file.cc mounts.cc output.cc
               relay.cc script_dir.cc stage_link.cc step.cc steps.cc
               supervisor.cc tap.cc tap_socket.cc tenant.cc USES replica_dir)
