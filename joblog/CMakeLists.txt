muster_library(joblog findings.cc log_file.cc log_frames.cc log_lines.cc metric_lines.cc
               USES common_base
               HIDES common_os dep::re2)
# Compiled apart, so that the supervisor links no RE2.
set_source_files_properties(metric_lines.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
