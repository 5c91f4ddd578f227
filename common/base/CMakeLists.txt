muster_library(common_base format.cc parallel.cc result.cc text.cc timestamps.cc units.cc version.cc
               USES dep::fmt dep::protobuf)
set_source_files_properties(version.cc PROPERTIES COMPILE_DEFINITIONS MUSTER_VERSION="${PROJECT_VERSION}")
set_source_files_properties(format.cc PROPERTIES COMPILE_DEFINITIONS FMT_HEADER_ONLY)
