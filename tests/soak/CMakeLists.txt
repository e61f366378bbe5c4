# It needs a device, so tests/system/test_bad_days.py runs it.
add_executable(courier courier.cpp mischief.cpp)
target_link_libraries(courier PRIVATE PkgConfig::rdmacm PkgConfig::ibverbs)
target_compile_options(courier PRIVATE -Og)
