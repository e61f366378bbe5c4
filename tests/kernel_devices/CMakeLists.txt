# Needs a kernel with an RDMA device, so tests/system/test_vm_kernel_devices.py runs it, not CTest.
add_executable(both_cms_test both_cms_test.cpp)
target_compile_options(both_cms_test PRIVATE -O0)
target_link_libraries(both_cms_test PRIVATE PkgConfig::rdmacm PkgConfig::ibverbs GTest::gtest_main)
