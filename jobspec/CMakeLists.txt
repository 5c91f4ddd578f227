add_subdirectory(model)
add_subdirectory(search)
add_subdirectory(formats)
