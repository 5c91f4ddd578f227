muster_library(agent_gpus amd.cc arithmetic_meter.cc cdi.cc cuda_probe.cc helper.cc helper_main.cc monitor.cc
               nvidia.cc nvidia_listing.cc nvml_library.cc occupants.cc roster.cc sysfs.cc xids.cc
               USES common_net proto_gpu_helper proto_job
               HIDES ${CMAKE_DL_LIBS} agent_contract common_config common_logging)
