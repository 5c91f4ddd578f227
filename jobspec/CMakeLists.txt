# Each folder uses only those before it.
add_subdirectory(model)
add_subdirectory(launch)
add_subdirectory(search)
add_subdirectory(formats)
