# `muster` carries the units and the commented configurations, so that it is all that a bare host needs.
muster_embed(shipped.inc ${PROJECT_SOURCE_DIR}/config agent.yaml scheduler.yaml systemd/muster-agent.service
             systemd/muster-backup.service systemd/muster-backup.timer systemd/muster-etcd.service
             systemd/muster-jobs.service systemd/muster-scheduler.service)
muster_library(client_host config_edit.cc install.cc member.cc programs.cc run.cc setup.cc shipped.cc units.cc
               USES common_net proto_admin_output proto_standby_api
               HIDES apiclient common_daemon common_proto jobspec_model)
