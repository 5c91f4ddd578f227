# Each folder uses only those before it.
add_subdirectory(base)
add_subdirectory(os)
add_subdirectory(config)
add_subdirectory(logging)
add_subdirectory(net)
add_subdirectory(daemon)
add_subdirectory(proto)
