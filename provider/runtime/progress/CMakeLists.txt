softrnic_layer(progress)
target_link_libraries(softrnic_progress INTERFACE softrnic::queue)
