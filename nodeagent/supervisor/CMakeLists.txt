muster_library(replica_dir replica_dir.cc USES common proto_supervisor)
muster_program(muster-supervisor descendants.cc doorbell.cc main.cc output.cc spawn.cc supervisor.cc USES replica_dir)
