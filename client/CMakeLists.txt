# Each folder uses only those before it.
add_subdirectory(term)
add_subdirectory(ssh)
add_subdirectory(host)
add_subdirectory(requests)
add_subdirectory(doctor)
add_subdirectory(local)
add_subdirectory(top)
add_subdirectory(render)
add_subdirectory(session)
add_subdirectory(cli/command)
add_subdirectory(slurm)
add_subdirectory(cli/admin)
add_subdirectory(cli/cluster)
add_subdirectory(cli/jobs)
add_subdirectory(cli/dispatch)
muster_program(muster main.cc USES client_cli_dispatch client_slurm)

# In a folder of their own, so that they hide no real Slurm unasked.
add_custom_command(TARGET muster POST_BUILD COMMAND ${CMAKE_COMMAND} -E make_directory $<TARGET_FILE_DIR:muster>/slurm)
foreach(name sacct salloc sbatch scancel scontrol sinfo squeue srun)
  add_custom_command(TARGET muster POST_BUILD
                     COMMAND ${CMAKE_COMMAND} -E create_symlink ../muster $<TARGET_FILE_DIR:muster>/slurm/${name})
endforeach()
