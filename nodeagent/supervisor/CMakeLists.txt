muster_program(muster-supervisor control_socket.cc ending.cc file_thread.cc job_user.cc job_view.cc last_change.cc main.cc
               metrics_file.cc mounts.cc output.cc output_file.cc
               relay.cc script_dir.cc stage_link.cc step.cc step_io.cc
               step_io_socket.cc steps.cc supervisor.cc view_builder.cc
               USES agent_contract joblog)
