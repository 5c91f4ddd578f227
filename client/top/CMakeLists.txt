muster_library(client_top canvas.cc detail_screens.cc feed.cc keys.cc list_screens.cc screen.cc session.cc
               window.cc
               USES apiclient joblog proto_console_api proto_sharing_api proto_tuning_api
               HIDES client_render client_requests dep::ncurses jobspec_model)
# curses.h has macros such as `erase` and `move`.
set_source_files_properties(window.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
