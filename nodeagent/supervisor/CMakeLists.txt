muster_library(replica_dir cache_entry.cc descendants.cc habitat.cc replica_dir.cc spawn.cc USES agent_cgroups)
muster_program(muster-supervisor doorbell.cc main.cc output.cc stage_link.cc supervisor.cc tenant.cc USES replica_dir)
