add_executable(muster-sampler EXCLUDE_FROM_ALL sampler.cc)
target_link_libraries(muster-sampler PRIVATE scheduler_tuning)

add_executable(muster-stand-ins EXCLUDE_FROM_ALL stand_ins.cc)
target_link_libraries(muster-stand-ins PRIVATE agent_links common_logging)
