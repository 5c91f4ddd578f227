muster_library(common_config config_file.cc flags.cc yaml.cc USES common_base HIDES common_os dep::yaml)
