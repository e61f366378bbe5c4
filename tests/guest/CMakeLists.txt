# How the provider behaves inside a program. tests/system/test_guest.py runs these. They depend on
# glibc's malloc, on signals and on the size of the stack, so they never have a sanitizer.
add_executable(guest_test allocator_test.cpp process_test.cpp scale_test.cpp)
target_link_libraries(guest_test PRIVATE verbs_bench GTest::gtest_main)

add_executable(messenger messenger.cpp)
target_link_libraries(messenger PRIVATE PkgConfig::rdmacm PkgConfig::ibverbs)
target_link_options(messenger PRIVATE LINKER:-z,now)
