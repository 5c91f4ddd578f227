add_subdirectory(api)
add_subdirectory(local)
add_subdirectory(host)
add_subdirectory(ssh)
add_subdirectory(doctor)
add_subdirectory(top)
add_subdirectory(cli)
add_subdirectory(slurm)
muster_program(muster main.cc USES client_slurm)

# In a folder of their own, so that they hide no real Slurm unasked.
add_custom_command(TARGET muster POST_BUILD COMMAND ${CMAKE_COMMAND} -E make_directory $<TARGET_FILE_DIR:muster>/slurm)
foreach(name sacct salloc sbatch scancel scontrol sinfo squeue srun)
  add_custom_command(TARGET muster POST_BUILD
                     COMMAND ${CMAKE_COMMAND} -E create_symlink ../muster $<TARGET_FILE_DIR:muster>/slurm/${name})
endforeach()
