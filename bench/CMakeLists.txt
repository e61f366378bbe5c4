add_executable(connection_rate connection_rate.cpp)
target_link_libraries(connection_rate PRIVATE PkgConfig::rdmacm PkgConfig::ibverbs)
