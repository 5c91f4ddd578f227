muster_library(replica_dir descendants.cc replica_dir.cc USES common proto_supervisor)
muster_program(muster-supervisor doorbell.cc main.cc output.cc spawn.cc supervisor.cc USES replica_dir)
