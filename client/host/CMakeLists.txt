# `muster` carries the units and the commented configurations, so that it is all that a bare host needs.
set(shipped "")
foreach(file agent.yaml scheduler.yaml systemd/muster-agent.service systemd/muster-jobs.service
             systemd/muster-scheduler.service)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/config/${file})
  file(READ ${PROJECT_SOURCE_DIR}/config/${file} text)
  cmake_path(GET file FILENAME name)
  string(APPEND shipped "{\"${name}\", R\"shipped(${text})shipped\"},\n")
endforeach()
file(CONFIGURE OUTPUT shipped.inc CONTENT "@shipped@" @ONLY)

muster_library(client_host config_edit.cc programs.cc run.cc setup.cc shipped.cc units.cc
               USES client_api proto_upkeep HIDES common_daemon common_yaml)
