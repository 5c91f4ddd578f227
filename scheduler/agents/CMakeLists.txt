muster_library(scheduler_agents agents.cc doctor_probes.cc job_recall.cc log_intake.cc activity.cc stack_collector.cc step_io_links.cc
               unsent_files.cc
               USES scheduler_data
               HIDES common_logging)
