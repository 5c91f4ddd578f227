add_subdirectory(api)
add_subdirectory(local)
add_subdirectory(cli)
