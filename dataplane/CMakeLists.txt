add_subdirectory(wire)
add_subdirectory(queue)
add_subdirectory(roce)
