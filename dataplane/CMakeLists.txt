add_subdirectory(wire)
add_subdirectory(queue)
add_subdirectory(roce)
add_subdirectory(link)
