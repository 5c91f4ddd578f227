add_executable(muster-sampler EXCLUDE_FROM_ALL sampler.cc)
target_link_libraries(muster-sampler PRIVATE scheduler_tuning)
