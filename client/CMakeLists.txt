include(GNUInstallDirs)

podium_component(client USES coordinator worker PACKAGES jansson yaml-0.1 EXCLUDE "/main\\.c$")
podium_list_folder(client commands)
podium_add_protos(client)
target_include_directories(podium_client PUBLIC include)

foreach(component base ir plan topology replication compile_cache checkpoint wire worker coordinator client)
    set_target_properties(podium_${component} PROPERTIES POSITION_INDEPENDENT_CODE ON)
    target_compile_options(podium_${component} PRIVATE -fno-semantic-interposition)
endforeach()

set(exports ${CMAKE_CURRENT_SOURCE_DIR}/package/exports.map)
add_library(podium_library SHARED $<TARGET_OBJECTS:podium_client>)
target_link_libraries(podium_library PRIVATE podium_client)
target_link_options(podium_library PRIVATE LINKER:--version-script=${exports} LINKER:--gc-sections)
target_include_directories(podium_library INTERFACE $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
set_target_properties(podium_library PROPERTIES OUTPUT_NAME podium EXPORT_NAME podium LINK_DEPENDS ${exports}
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${CMAKE_INSTALL_LIBDIR})
if(NOT SKBUILD) # A wheel cannot hold symbolic links.
    set_target_properties(podium_library PROPERTIES SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
endif()

add_executable(podium main.c)
target_link_libraries(podium PRIVATE podium_library)
set_target_properties(podium PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

# The library starts its workers with the command, which it finds from its own place, installed or not.
file(RELATIVE_PATH library_to_command ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_BINDIR}/podium)
set_source_files_properties(api/options.c PROPERTIES COMPILE_DEFINITIONS PD_LIBRARY_TO_COMMAND="${library_to_command}")
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/${CMAKE_INSTALL_BINDIR})
file(CREATE_LINK ${PROJECT_BINARY_DIR}/podium ${PROJECT_BINARY_DIR}/${CMAKE_INSTALL_BINDIR}/podium SYMBOLIC)

include(package/install.cmake)
