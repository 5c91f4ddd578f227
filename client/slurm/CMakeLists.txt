muster_library(client_slurm account_fields.cc associations.cc columns.cc dispatch.cc job_fields.cc json.cc node_fields.cc
               partitions.cc queue_fields.cc remote_shell.cc report.cc reservations.cc sacct.cc sacctmgr.cc salloc.cc
               sattach.cc sbatch.cc scancel.cc scontrol.cc scontrol_show.cc selection.cc sinfo.cc sprio.cc squeue.cc
               srun.cc sshare.cc sstat.cc step_request.cc step_rows.cc task_output.cc test_only.cc
               USES apiclient client_term jobspec_formats proto_sharing_api proto_slurm_output proto_upkeep_api
               HIDES client_session common_proto)
