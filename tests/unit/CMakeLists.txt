find_package(ZLIB REQUIRED)
pkg_check_modules(test_pcap REQUIRED IMPORTED_TARGET libpcap)

softrnic_test(dataplane_test LABEL unit
  SOURCES captures_test.cpp codecs_test.cpp queues_test.cpp
  USES softrnic::queue PkgConfig::test_pcap ZLIB::ZLIB)
target_compile_definitions(dataplane_test PRIVATE SOURCE_DIR="${PROJECT_SOURCE_DIR}")
# Optimising the tests themselves would only slow the build.
target_compile_options(dataplane_test PRIVATE -O0)
