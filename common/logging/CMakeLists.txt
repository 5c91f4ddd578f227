muster_library(common_logging logging.cc USES common_base HIDES common_os dep::spdlog)
set_source_files_properties(logging.cc PROPERTIES COMPILE_DEFINITIONS "FMT_HEADER_ONLY;SPDLOG_FMT_EXTERNAL")
