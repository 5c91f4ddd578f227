muster_library(client_slurm columns.cc dispatch.cc job_fields.cc node_fields.cc partitions.cc remote_shell.cc
               sacct.cc salloc.cc sbatch.cc scancel.cc scontrol.cc selection.cc sinfo.cc squeue.cc srun.cc
               step_request.cc task_output.cc
               USES apiclient client_term jobspec_formats proto_sharing_api
               HIDES client_session)
