muster_library(agent_loggers logger_formats.cc USES joblog HIDES common_os proto_tensorboard)
file(GLOB package CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}/nodeagent/warm ../warm/muster_warm/*.py)
muster_embed(warm.inc ${PROJECT_SOURCE_DIR}/nodeagent/warm sitecustomize.py ${package})
muster_program(muster-supervisor container_layer.cc control_socket.cc ending.cc fence.cc fencing.cc file_thread.cc finishing.cc freezer.cc
               job_user.cc job_view.cc last_change.cc main.cc logger_files.cc login_env.cc metrics_file.cc mounts.cc observer.cc
               output.cc output_file.cc outside_writes.cc parking.cc pmi_link.cc preparing.cc relay.cc script_dir.cc sftp_server.cc stage_link.cc
               step.cc step_containers.cc step_io.cc step_io_socket.cc steps.cc stray_files.cc stuck_ranks.cc supervisor.cc
               view_builder.cc waiters.cc
               USES agent_contract agent_loggers)
