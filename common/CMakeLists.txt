muster_library(common files.cc format.cc hostlist.cc log_file.cc log_frames.cc log_lines.cc process.cc result.cc text.cc timestamps.cc
               units.cc unix_socket.cc version.cc USES dep::fmt dep::protobuf)
set_source_files_properties(version.cc PROPERTIES COMPILE_DEFINITIONS MUSTER_VERSION="${PROJECT_VERSION}")
muster_library(common_flags flags.cc USES common HIDES dep::cli11)
muster_library(common_json json.cc USES common)
muster_library(common_metrics metric_lines.cc USES common HIDES dep::re2)
muster_library(common_api api_answers.cc USES common_net HIDES common_json proto_api)
muster_library(common_yaml config_file.cc yaml.cc USES common HIDES dep::yaml)
muster_library(common_log log.cc USES common HIDES dep::spdlog)
muster_library(common_daemon daemon.cc systemd.cc USES common_flags common_net HIDES common_log)
set_source_files_properties(format.cc log.cc PROPERTIES COMPILE_DEFINITIONS "FMT_HEADER_ONLY;SPDLOG_FMT_EXTERNAL")

add_subdirectory(net)
add_subdirectory(trees)
