# The build tree has the shape of an installed one, so the command finds its parts in both.
set(SOFTRNIC_PRIVATE_DIR lib/softrnic)

# softrnic_layer(NAME SOURCES file... USES target...)
#
# A layer of the design, as a static library. A layer that uses one it may not fails to link.
function(softrnic_layer name)
  cmake_parse_arguments(PARSE_ARGV 1 layer "" "" "SOURCES;USES")
  add_library(softrnic_${name} STATIC ${layer_SOURCES})
  add_library(softrnic::${name} ALIAS softrnic_${name})
  target_include_directories(softrnic_${name} PUBLIC ${PROJECT_SOURCE_DIR})
  target_link_libraries(softrnic_${name} PUBLIC ${layer_USES})
endfunction()

# Builds and installs a target at this place below the prefix.
function(softrnic_ship target directory)
  set_target_properties(${target} PROPERTIES
                        RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${directory}
                        LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${directory})
  install(TARGETS ${target} DESTINATION ${directory})
endfunction()

# softrnic_module(NAME SOURCES file... USES target...)
#
# A part that is loaded only when it is needed, as libsoftrnic-NAME.so.
function(softrnic_module name)
  cmake_parse_arguments(PARSE_ARGV 1 module "" "" "SOURCES;USES")
  add_library(${name}_library MODULE ${module_SOURCES})
  set_target_properties(${name}_library PROPERTIES OUTPUT_NAME softrnic-${name})
  target_link_libraries(${name}_library PRIVATE ${module_USES})
  softrnic_ship(${name}_library ${SOFTRNIC_PRIVATE_DIR})
endfunction()
