softrnic_test(progress_test LABEL sim SOURCES progress_test.cpp scheduler.cpp USES softrnic::progress)
