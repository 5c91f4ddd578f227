# Each folder uses only those before it.
add_subdirectory(trees)
add_subdirectory(saves)
add_subdirectory(stores)
